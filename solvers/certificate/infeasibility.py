"""The proof that no metric meets the hard constraints: multipliers with sum y_k r_k(M) > 0.

The proof needs sum y_k A_k to be PSD. A solver's multipliers leave it slightly indefinite, and
where constraints contradict each other exactly, parts of it must cancel to rounding.
"""

from typing import NamedTuple

import numpy as np

from ...problems.maps.affine import Affine
from ...problems.objective import Objective
from ...problems.resolution import arithmetic_floor
from ...problems.support.arrays import EPSILON, Floats, Ints
from ...problems.support.memory import require_memory
from ...problems.support.psd import equilibration
from ..dual import Dual, Multipliers, hard_multipliers

_ROUNDING = 8 * EPSILON
# Of sum |y_k b_k|. It is far above the tolerance of feasibility, so no metric meets them even so.
_LEAST_CONTRADICTION = 1e-7
# What the sum's rounding may be worth at a metric of the size that the offsets call for: of the
# contradiction, and of sum |y_k b_k|. So no metric within 1e8 times that size is feasible, and
# where the offsets do not cancel, none within 1e11 times.
_DOUBT_PER_CONTRADICTION, _DOUBT_PER_OFFSET = 1e-8, 1e-11
_LEAST_SHARES = (1e-3, 1e-7)  # Of the largest multiplier: lesser ones may be a solver's noise.
_NEWTON_STEPS = 4  # They converge quadratically.
_SPLIT = 10.0  # Eigenvalues under this many times the most negative one count as near 0.


class Combination(NamedTuple):
    """The hard constraints that a dual uses, with valid multipliers."""

    values: Floats  # (k,)
    constants: Floats  # (k,)
    matrices: Floats  # As `LinearMap.matrices` gives them
    terms: dict[int, tuple[Ints, slice]]  # Each term's constraints, and their places among the k

    @classmethod
    def of(cls, objective: Objective, dual: Dual) -> "Combination | None":
        maps, values, terms, count = [], [], {}, 0
        for place, (indices, each, rows) in hard_multipliers(objective, dual).items():
            if len(indices):
                terms[place], count = (indices, slice(count, count + len(each))), count + len(each)
                maps.append(rows)
                values.append(each)
        if not maps:
            return None
        face = objective.face
        basis = np.diag(1 / objective.spread) if face is None else face.basis
        require_memory(
            32.0 * count * (len(basis) if objective.diagonal else basis.size),
            f"Checking a proof of infeasibility with {count:,} constraints",
            "Use fewer features.",
        )
        if basis.size and not (objective.diagonal or all(isinstance(k, Affine) for k in maps)):
            # Whitened, so that a direction in which points differ only slightly is not overlooked
            roots = np.vstack([each.root(objective.spread) for each in maps]) @ basis
            _, sizes, axes = np.linalg.svd(roots, full_matrices=False)
            kept = sizes > arithmetic_floor(len(basis)) * sizes[0]
            basis = basis @ axes[kept].T / sizes[kept] if kept.any() else basis
        matrices = np.vstack([each.matrices(basis, objective.diagonal) for each in maps])
        if face is not None:
            matrices[np.concatenate([face.vanishing(each) for each in maps])] = 0.0
        constants = np.concatenate([each.constants for each in maps])
        return cls(np.concatenate(values), constants, matrices, terms)


def proves_infeasible(objective: Objective, dual: Dual) -> bool:
    """Whether the hard constraints' sum has a positive constant, and a PSD matrix on the face."""
    if (found := Combination.of(objective, dual)) is None:
        return False
    values = found.values / np.abs(found.values).max()
    contradiction, offsets = values @ found.constants, np.abs(values) @ np.abs(found.constants)
    if not contradiction > _LEAST_CONTRADICTION * offsets:
        return False
    norms = np.linalg.norm(found.matrices, axis=1)
    if not (varying := norms > 0).any():
        return True
    matrices, values, norms = found.matrices[varying], values[varying], norms[varying]
    size = round(matrices.shape[1] ** 0.5)
    total, gross, even = (
        np.diag(flat) if objective.diagonal else flat.reshape(size, size)
        for flat in (values @ matrices, *(np.array([np.abs(values), 1 / norms]) @ np.abs(matrices)))
    )
    scale, used = equilibration(gross), gross.any(axis=0)
    total, gross = ((each / np.outer(scale, scale))[used][:, used] for each in (total, gross))
    error = _ROUNDING * gross.sum(axis=0).max(initial=0.0)
    if (least := np.linalg.eigvalsh(total).min(initial=np.inf)) > error or least < -error:
        return bool(least > 0)
    # The matrix may be slightly indefinite, which a large enough metric could use. Its size is
    # measured in units that no multiplier can change, or a heavy constraint would hide the others.
    units = equilibration(even)
    lengths = np.linalg.norm(
        matrices / (units**2 if objective.diagonal else np.outer(units, units).ravel()), axis=1
    )
    called_for = (np.abs(found.constants[varying]) / lengths).max()
    doubt = (error - least) * np.square(scale / units)[used].max() * called_for
    return bool(doubt <= min(_DOUBT_PER_CONTRADICTION * contradiction, _DOUBT_PER_OFFSET * offsets))


def proof_near(objective: Objective, dual: Dual, count: int) -> Dual | None:
    """Return a dual, of `count` terms, that proves infeasibility, if a small change gives one."""
    if (found := Combination.of(objective, dual)) is None:
        return None
    norms = np.linalg.norm(found.matrices, axis=1)
    shares = np.abs(found.values) * norms
    for least in _LEAST_SHARES:
        for lift in (True, False):
            values = found.values * ((shares >= least * shares.max()) | (norms == 0))
            for _ in range(_NEWTON_STEPS):
                terms: list[Multipliers | None] = [None] * count
                for place, (indices, part) in found.terms.items():
                    terms[place] = Multipliers(indices, values[part])
                if proves_infeasible(objective, proof := Dual(tuple(terms))):
                    return proof
                if not norms.any():
                    return None
                values = _corrected(found.matrices, values, objective.diagonal, lift)
    return None


def _corrected(matrices: Floats, values: Floats, diagonal: bool, lift: bool) -> Floats:
    """Change the multipliers by the least shares that take the sum's low eigenvalues to 0.

    With `lift`, they go as far above 0 as the lowest is under it.
    """
    parts = values[:, None] * matrices
    if diagonal:
        spectrum = parts.sum(axis=0)
    else:
        parts = parts.reshape(len(parts), *[round(parts.shape[1] ** 0.5)] * 2)
        spectrum, axes = np.linalg.eigh(parts.sum(axis=0))
    depth = max(-spectrum.min(), 0.0)
    low = spectrum <= _SPLIT * depth
    wanted = lift * depth - spectrum[low]
    if diagonal:
        blocks = parts[:, low]
    else:
        blocks = (axes[:, low].T @ parts @ axes[:, low]).reshape(len(parts), -1)
        wanted = np.diag(wanted).ravel()
    return values * np.maximum(1 + np.linalg.lstsq(blocks.T, wanted, rcond=None)[0], 0)

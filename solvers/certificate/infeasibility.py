"""The proof that no metric meets the hard constraints: multipliers with sum y_k r_k(M) > 0."""

from typing import NamedTuple

import numpy as np

from ...problems.maps.affine import Affine
from ...problems.objective import Objective
from ...problems.resolution.rounding import arithmetic_floor
from ...problems.support.arrays import EPSILON, Floats, Ints
from ...problems.support.memory import require_memory
from ...problems.support.psd import equilibration
from ..dual import Dual, hard_multipliers

_ROUNDING = 8 * EPSILON
# Of sum |y_k b_k|. It is far above the tolerance of feasibility, so no metric meets them even so.
_LEAST_CONTRADICTION = 1e-7
# What the sum's rounding may be worth at a metric of the size that the offsets call for: of the
# contradiction, and of sum |y_k b_k|. So no metric within 1e8 times that size is feasible, and
# where the offsets do not cancel, none within 1e11 times.
_DOUBT_PER_CONTRADICTION, _DOUBT_PER_OFFSET = 1e-8, 1e-11


class Combination(NamedTuple):
    """The hard constraints that a dual uses, with valid multipliers."""

    values: Floats  # (k,)
    constants: Floats  # (k,)
    matrices: Floats  # As `LinearMap.matrices` gives them
    terms: dict[int, tuple[Ints, slice]]  # Each term's constraints, and their places among the k

    @classmethod
    def of(cls, objective: Objective, dual: Dual) -> "Combination | None":
        maps, values, terms, count = [], [], {}, 0
        for place, (indices, each) in hard_multipliers(objective, dual).items():
            if len(indices):
                terms[place], count = (indices, slice(count, count + len(each))), count + len(each)
                maps.append(objective.hard[place].listed(objective.X, indices))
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

"""The proof that no metric meets the hard constraints: multipliers with sum y_k r_k(M) > 0."""

from typing import NamedTuple

import numpy as np

from ...problems.maps.affine import Affine
from ...problems.objective import Objective
from ...problems.resolution.rounding import arithmetic_floor
from ...problems.support.arrays import EPSILON, Floats, Ints
from ...problems.support.memory import require_memory
from ..dual import Dual, dense_multipliers, distinct

_ROUNDING = 8 * EPSILON
# Of sum |y_k b_k|. It is far above the tolerance of feasibility, so no metric meets them even so.
_LEAST_CONTRADICTION = 1e-7


class Combination(NamedTuple):
    """The hard constraints that a dual uses, with valid multipliers."""

    values: Floats  # (k,)
    constants: Floats  # (k,)
    matrices: Floats  # As `LinearMap.matrices` gives them
    terms: dict[int, tuple[Ints, slice]]  # Each term's constraints, and their places among the k

    @classmethod
    def of(cls, objective: Objective, dual: Dual) -> "Combination | None":
        maps, values, terms, count = [], [], {}, 0
        for place, term in objective.hard.items():
            if (given := dual.terms[place]) is None:
                continue
            if term.scanned is None:
                each = dense_multipliers(given, len(term.rows))
                indices = np.arange(len(each))
            else:
                indices, each = distinct(given, len(term.rows))
                indices, each = indices[each > 0], each[each > 0]
            if len(indices):
                terms[place], count = (indices, slice(count, count + len(each))), count + len(each)
                maps.append(term.listed(objective.X, indices))
                values.append(each if term.equal else np.maximum(each, 0))
        if not maps:
            return None
        basis = np.diag(1 / objective.spread)
        require_memory(
            32.0 * count * (len(basis) if objective.diagonal else basis.size),
            f"Checking a proof of infeasibility with {count:,} constraints",
            "Use fewer features.",
        )
        if not (objective.diagonal or all(isinstance(each, Affine) for each in maps)):
            # Whitened, so that a direction in which points differ only slightly is not overlooked
            roots = np.vstack([each.root(objective.spread) for each in maps]) @ basis
            _, sizes, axes = np.linalg.svd(roots, full_matrices=False)
            kept = sizes > arithmetic_floor(len(basis)) * sizes[0]
            basis = basis @ axes[kept].T / sizes[kept] if kept.any() else basis
        matrices = np.vstack([each.matrices(basis, objective.diagonal) for each in maps])
        constants = np.concatenate([each.constants for each in maps])
        return cls(np.concatenate(values), constants, matrices, terms)


def proves_infeasible(objective: Objective, dual: Dual) -> bool:
    """Whether the hard constraints' sum has a PSD matrix, to rounding, and a positive constant."""
    if (found := Combination.of(objective, dual)) is None:
        return False
    sizes = np.abs(found.values) / (np.abs(found.values).max() or 1.0)
    values = np.sign(found.values) * sizes
    if not values @ found.constants > _LEAST_CONTRADICTION * sizes @ np.abs(found.constants):
        return False
    total, gross = values @ found.matrices, sizes @ np.abs(found.matrices)
    total[np.abs(total) <= _ROUNDING * gross] = 0.0
    if objective.diagonal:
        return bool((total >= 0).all())
    size = round(len(total) ** 0.5)
    total, scale = total.reshape(size, size), np.sqrt(gross[:: size + 1])
    if total[scale == 0].any():
        return False
    scale[scale == 0] = 1.0
    return bool(np.linalg.eigvalsh(total / np.outer(scale, scale))[0] >= -_ROUNDING * size)

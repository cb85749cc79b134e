"""Turn the multipliers of heavy penalties into a proof of infeasibility.

The proof needs sum y_k A_k to be PSD. A solver's multipliers leave it slightly indefinite, and
where constraints contradict each other exactly, parts of it must cancel to rounding.
"""

import numpy as np

from ...problems.objective import Objective
from ...problems.support.arrays import Floats
from ..certificate.infeasibility import Combination, proves_infeasible
from ..dual import Dual, Multipliers

_LEAST_SHARES = (1e-3, 1e-7)  # Of the largest multiplier: lesser ones may be a solver's noise.
_NEWTON_STEPS = 4  # They converge quadratically.
_SPLIT = 10.0  # Eigenvalues under this many times the most negative one count as near 0.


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

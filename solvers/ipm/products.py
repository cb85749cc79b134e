"""The constraints' values and their adjoint, from their points or from their difference vectors.

Constraints that share a few points are quickest to read from those. A sample from a large set
shares almost none, and gathering them misses the cache, where written-out vectors stream.
"""

import numpy as np

from ...problems.rows.pair_ops import row_product
from ...problems.support.arrays import Floats, Ints
from ...problems.support.jit import inlined, subroutine
from ..linalg.operator import ConstraintOperator, adjoint, constraint_values

_CACHED_BYTES = 2**20  # Of the points. With fewer, they and their products stay in the cache.
_CHUNK = 256  # Constraints whose vectors fit in the innermost cache


Vectors = tuple[Floats, Floats]  # The near and the far pairs' (d, m) differences


def streamed(operator: ConstraintOperator, vectors: Vectors) -> Vectors | None:
    """Return the vectors if they are quicker to read. With None, their code is not compiled."""
    points = operator.X
    scattered = points.nbytes > _CACHED_BYTES and 8 * len(points) > len(operator.anchor)
    return vectors if scattered and not (operator.diagonal or len(operator.matrices)) else None


@inlined
def _has_pairs(anchor: Ints, partner: Ints, start: int, stop: int) -> bool:
    for k in range(start, stop):  # noqa: SIM110, as numba compiles no generator
        if anchor[k] != partner[k]:
            return True
    return False


@subroutine
def values_at(operator: ConstraintOperator, differences: Vectors | None, metric: Floats) -> Floats:
    """Return <A_k, M> for each constraint."""
    if differences is None:
        return constraint_values(operator, metric)
    near, far = differences
    values, partial = np.zeros(len(operator.anchor)), np.empty(_CHUNK)
    for start in range(0, len(values), _CHUNK):
        stop = min(start + _CHUNK, len(values))
        base, count = np.uint64(start), np.uint64(stop - start)
        for vectors, partner, sign in ((near, operator.near, -1.0), (far, operator.far, 1.0)):
            for f in range(len(metric) * _has_pairs(operator.anchor, partner, start, stop)):
                entry = sign * metric[f, f]
                for k in range(count):
                    partial[k] = entry * vectors[f, base + k]
                for g in range(f):
                    entry = sign * (metric[f, g] + metric[g, f])
                    for k in range(count):
                        partial[k] += entry * vectors[g, base + k]
                for k in range(count):
                    values[base + k] += partial[k] * vectors[f, base + k]
    return values


@subroutine
def weighted_sum(
    operator: ConstraintOperator, differences: Vectors | None, weights: Floats
) -> Floats:
    """Return sum_k weights_k A_k; only its diagonal, if M is diagonal."""
    if differences is None:
        return adjoint(operator, weights)
    near, far = differences
    d = len(near)
    total, plain, weighted = np.zeros((d, d)), np.zeros((d, _CHUNK)), np.empty((1, _CHUNK))
    for start in range(0, len(weights), _CHUNK):
        stop = min(start + _CHUNK, len(weights))
        base, count = np.uint64(start), np.uint64(stop - start)
        for k in range(stop - start, _CHUNK):
            weighted[0, k] = 0.0
        for vectors, partner, sign in ((near, operator.near, -1.0), (far, operator.far, 1.0)):
            for f in range(d * _has_pairs(operator.anchor, partner, start, stop)):
                for k in range(count):
                    plain[f, k] = vectors[f, base + k]
                    weighted[0, k] = vectors[f, base + k] * weights[base + k]
                for g in range(f + 1):
                    total[f, g] += sign * row_product(weighted, 0, plain, g)
                    total[g, f] = total[f, g]
    return total

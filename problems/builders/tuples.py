"""What the builders on pairs, triplets and quadruplets share: their checks, and the prior."""

import numpy as np
from numpy.typing import ArrayLike

from ..objective import centre
from ..rows import as_similar
from ..rows.distances import distances
from ..support import checks
from ..support.arrays import Bools, Floats, Ints
from ..support.psd import is_diagonal, scaled_identity
from ..terms.logdet import as_definite


def as_tuples(values: ArrayLike, name: str, width: int, X: Floats) -> Ints:
    """Return an (m, width) table of rows of X."""
    table = checks.as_indices(values, name, width)
    checks.check_range(table, name, len(X))
    return table


def as_labelled_pairs(pairs: ArrayLike, similar: ArrayLike, X: Floats) -> tuple[Ints, Bools]:
    """Return the (m, 2) pairs, and whether each is similar."""
    table = as_tuples(pairs, "pairs", 2, X)
    return table, np.full(len(table), as_similar(similar, len(table)))


def as_tuple_weights(weights: ArrayLike | None, count: int, name: str = "weights") -> Floats:
    """Return (count,) weights, which are 1 by default."""
    each = np.full(count, checks.as_weights(1.0 if weights is None else weights, name, count))
    if not each.any():
        raise ValueError(f"{name} holds only zeros, so there is nothing to learn from.")
    return each


def require_both_kinds(similar: Bools, purpose: str) -> None:
    """Raise unless there are similar and dissimilar pairs."""
    if similar.all() or not similar.any():
        instead = (
            " To learn from matches alone, use RetrievalAdapter, or --documents and --matches on "
            "the command line."
        )
        raise ValueError(
            f"{purpose} needs both similar and dissimilar pairs, but all {len(similar):,} are "
            + (f"similar.{instead}" if similar.any() else "dissimilar.")
        )


def coincide(X: Floats, pairs: Ints) -> Bools:
    """Return whether the two points of each pair are identical."""
    first, second = np.ascontiguousarray(pairs.T)
    return distances(np.array(X), first, second) == 0


def as_prior(prior: ArrayLike | None, X: Floats) -> Floats:
    """Return the positive definite (p, p) prior, read-only."""
    matrix = scaled_identity(X.shape[1]) if prior is None else as_definite(prior, X.shape[1])
    matrix.flags.writeable = False
    return matrix


def under_prior(X: Floats, prior: Floats) -> Floats:
    """Return the points, mapped so that their Euclidean distances are the prior's."""
    if is_diagonal(prior):
        return centre(X) * np.sqrt(np.diag(prior))
    return centre(X) @ np.linalg.cholesky(prior)

"""The memory that a problem's shape calls for, whichever solver takes it."""

from ..problems.problem import Problem, objective_of
from ..problems.support.memory import require_memory
from .components import is_wide

# Traced peaks, in copies of X: the presolve's and a scan's, at full rank.
_COPIES_OF_X = 14
# In (p, p) matrices: a result's metric, components and dual reference.
MATRICES_OF_A_RESULT = 3
# The presolve's and a round's, if M may have full rank. Inner solvers count their own.
_MATRICES_AT_FULL_RANK = 8


def require_room(problem: Problem, *, written_out: bool = True) -> None:
    """Raise `TooLargeError` unless the points' copies and the result fit.

    Unless it is to be `written_out`, a wide metric of low rank needs no (p, p) matrix.
    """
    objective, (n, p) = objective_of(problem), problem.X.shape
    regularisation = objective.regularisation
    full_rank = regularisation.divergence or not isinstance(regularisation.prior, float)
    whole = objective.feasible_set or objective.names_directions
    written_out |= bool(problem.diagonal or full_rank or whole)
    matrices = float(MATRICES_OF_A_RESULT * (written_out or not is_wide(n, p)))
    if not problem.diagonal:
        matrices += _MATRICES_AT_FULL_RANK * (1.0 if full_rank else min(n / p, 1.0))
    require_room_for(n, p, matrices)


def require_room_for(n: int, p: int, matrices: float) -> None:
    """Raise unless a solve on (n, p) points fits, with this many (p, p) matrices."""
    points, squares = _COPIES_OF_X * n * p, matrices * p * p
    advice = "Use fewer points or features."
    if squares > points:
        advice = (
            f"The result's metric is {p:,} x {p:,}, also if it is diagonal. Set an estimator's "
            "n_components, or reduce the features first, for example with PCA or TruncatedSVD."
        )
    require_memory(8.0 * (points + squares), f"A solve on {n:,} x {p:,} points", advice)

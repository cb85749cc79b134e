"""The caller's own loss, and the tests that guard its certificate."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..rows.distances import distances as pair_distances
from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.diagonal import Matrix
from ..support.errors import CALLERS_NOTE
from ..support.workers import Workers
from .smooth_loss import ListedLoss

if TYPE_CHECKING:
    from ..maps.symbol import Modelled

# The steps are relative changes of the distances. Over the short one the curvature is below the
# allowance for rounding, so only a wrong gradient can put the loss under its tangent.
_SHORT_STEP = 1e-5
_LONG_STEPS = (0.03, 0.7, 3.0)
# The caller's arithmetic may err by this share of the loss's size nearby.
_ROUNDING = 1e-10
# A loss such as r - log r - 1 can round to this far under 0 for each pair.
_NEGLIGIBLE = 1e-13


class Smooth(ListedLoss):
    """The caller's own differentiable loss on the squared distances of listed pairs.

    The certificate holds if the loss is convex and never negative, for which the caller vouches.
    Each bound comes from a tangent, which is first tested against the loss at points around it.

    Parameters
    ----------
    pairs : array_like of int, shape (m, 2)
        Rows of X.
    function : callable
        ``function(d)`` takes the (m,) squared distances, and returns the loss and its (m,)
        gradient, computed in float64. Outside its domain it returns an infinite loss. To pickle
        the problem, define it at the top of a module.
    expression : callable, optional
        ``expression(d)`` returns the same loss of a cvxpy expression, for the solvers that go
        through cvxpy and for `to_cvxpy`.

    Examples
    --------
    >>> def squared_excess(d):
    ...     excess = np.maximum(d - 1, 0)
    ...     return excess @ excess, 2 * excess
    >>> term = Smooth([[0, 1], [2, 3]], squared_excess)
    """

    pairs: Ints
    function: Callable[[Floats], tuple[float, ArrayLike]]
    _expression: Callable[[Any], Any] | None

    def __init__(
        self,
        pairs: ArrayLike,
        function: Callable[[Floats], tuple[float, ArrayLike]],
        *,
        expression: Callable[[Any], Any] | None = None,
    ):
        pairs = checks.as_indices(pairs, "pairs", 2)
        if not callable(function):
            raise TypeError(f"Smooth's function must be callable, not {function!r}.")
        if not (expression is None or callable(expression)):
            raise TypeError(f"Smooth's expression must be callable, not {expression!r}.")
        self._list(*pairs.T)
        self._set(pairs=pairs, function=function, _expression=expression)

    def of_distances(self, distances: Floats) -> tuple[float, Floats]:
        value, slopes = self._call(distances)
        if self._checked(value) == np.inf:
            return np.inf, np.zeros(len(slopes))
        if not np.isfinite(slopes).all():
            k = int(np.isfinite(slopes).argmin())
            advice = " Leave out pairs of identical points." * bool(distances[k] == 0)
            self._refuse(
                f"has {'NaN' if np.isnan(slopes[k]) else 'an infinite value'} in its gradient, for "
                f"pair {k} at the squared distance {distances[k]:.3g}.{advice}"
            )
        return max(value, 0.0), slopes

    def at_zero(self, n: int) -> float:
        # No solve goes to M = 0, so a formula such as d log d may be undefined there.
        value = self._call(np.zeros(self.row_count))[0]
        return np.inf if np.isnan(value) else self._checked(value)

    def evaluate(self, X: Floats, factor: Matrix, workers: Workers) -> float:
        return self._checked(self._call(pair_distances(X @ factor, self._first, self._second))[0])

    def expression_of(self, distances: Any) -> "Modelled":
        if self._expression is None:
            self._refuse('has no form for cvxpy. Pass expression=, or use the solver "auto".')
        loss = self._expression(distances)
        if not (hasattr(loss, "is_convex") and loss.size == 1 and loss.is_convex()):
            self._refuse("needs an expression that returns one number, convex by cvxpy's rules.")
        return loss, []

    def _for_tangent(self, distances: Floats) -> tuple[float, Floats]:
        """Raise if the loss dips under its tangent, at steps both ways along several directions."""
        value, slopes = self.of_distances(distances)
        if value == np.inf:
            return value, slopes
        random = np.random.default_rng(0)
        ways = np.ones(len(slopes)), np.sign(slopes), random.uniform(-1, 1, len(slopes))
        probes = []
        for step in (_SHORT_STEP, *_LONG_STEPS):
            for change in (sign * step * way for way in ways for sign in (1, -1)):
                moved = distances * np.exp(change)
                rise = float(slopes @ (moved - distances))
                probes.append((step, self._checked(self._call(moved)[0]), value + rise))
        nearby = (found for step, found, _ in probes if step <= _LONG_STEPS[0] and found < np.inf)
        size = max([value, *nearby]) + np.abs(slopes) @ distances
        for step, found, tangent in probes:
            if found >= tangent - _ROUNDING * (size + abs(tangent)):
                continue
            if step > _SHORT_STEP:
                self._refuse(
                    f"is not convex in the squared distances: the loss falls to {found:.6g} where "
                    f"its tangent is at {tangent:.6g}."
                )
            self._refuse(
                f"has a gradient that does not match its loss: a small step changes the loss by "
                f"{found - value:.4g}, and the gradient predicts {tangent - value:.4g}. It must be "
                "the derivative by the squared distances, computed in float64."
            )
        return value, slopes

    def _call(self, distances: Floats) -> tuple[float, Floats]:
        """Return what the function does, in the right shapes. Each side gets its own arrays."""
        if not np.isfinite(distances).all():  # A solver's trial step has overflowed.
            return np.inf, np.zeros(len(distances))
        try:
            with np.errstate(all="ignore"):
                returned = self.function(np.array(distances, np.float64))
        except Exception as error:
            error.add_note(CALLERS_NOTE)
            raise
        try:
            value, slopes = (
                checks.as_array(x).astype(float, casting="same_kind") for x in returned
            )
        except (TypeError, ValueError) as error:
            self._refuse(
                f"must return (loss, gradient) as real numbers, not {returned!r:.80}: {error}."
            )
        if value.size != 1 or slopes.shape != distances.shape:
            self._refuse(
                f"must return one loss and a gradient of shape {distances.shape}, but their shapes "
                f"are {value.shape} and {slopes.shape}."
            )
        return value.item(), slopes

    def _checked(self, value: float) -> float:
        if np.isnan(value):
            self._refuse("returned NaN as its loss. Outside its domain it must return inf.")
        if value < -_NEGLIGIBLE * self.row_count:
            self._refuse(
                f"returned the negative loss {value:.6g}. The certificate needs a loss that is "
                "never negative, so subtract its least value."
            )
        return max(value, 0.0)

    def _refuse(self, fault: str) -> NoReturn:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        raise ValueError(f"The term Smooth({name}) {fault}") from None

"""Presolve under a strictly convex regulariser, which gives every direction a weight."""

import numpy as np

from ...problems.objective import Objective
from ...problems.problem import Problem, objective_of
from ...problems.support.arrays import EPSILON, Bools, Floats
from ...problems.support.diagonal import Matrix, dense, identity, norm
from ...problems.support.psd import identity_multiple, positive_factor, spanning_axes
from ...problems.terms.regulariser import Regularisation
from .presolved import Presolved

_FAINT = 1e-6  # Of the largest column. Rotating larger ones costs the bound at most 2e-9 of itself.


def with_every_direction(problem: Problem, X: Floats, strict: Regularisation) -> Presolved:
    """Keep the regulariser simple, which leaves the scaling to each round, and drop nothing."""
    (n, p), unit, alone = X.shape, 1.0, not (strict.weight and strict.divergence)
    # These stay vectors until the end, as with few points no (p, p) basis is needed.
    if alone and strict.divergence:
        (basis, inverse), prior = strict.divergence.whitening, identity(p, True)
    else:
        unit = float(np.exp2(np.round(np.log2(np.sqrt(np.square(X).mean()) or 1.0))))
        basis, inverse = identity(p, True) / unit, identity(p, True) * unit
        prior = (0 * basis if isinstance(strict.prior, float) else strict.prior) * unit**2
    if (face := objective_of(problem).face) is not None:
        if strict.divergence:
            raise ValueError(
                "This problem has no optimum: its Hard terms allow only singular matrices, at "
                "which LogDet is infinite. Use Frobenius, or margins above 0."
            )
        axes = face.orthonormal()
        basis, inverse = axes / unit, axes.T * unit
        return Presolved(problem, X @ basis, basis, face.size, None, face.error, unit, inverse)
    X = X @ basis
    # Off the points' span, M then keeps the prior.
    reducible = alone and not strict.root.size and not objective_of(problem).matrix_losses
    if n < p and reducible and not problem.diagonal and (found := _span(X, prior)) is not None:
        span, kept, rounding = found
        rest = basis @ kept if kept.size else None
        basis, inverse = basis @ span, span.T @ inverse
        return Presolved(
            problem, X @ span, basis, len(inverse), None, rounding, unit, inverse, rest
        )
    if not problem.diagonal:
        basis, inverse, used = dense(basis), dense(inverse), X.any(axis=0)
        if reducible and strict.divergence and 0 < used.sum() < p:
            # On a constant feature, such as the border of an image, M keeps the prior.
            points, rest = X.compress(used, axis=1), basis[:, ~used]
            basis, inverse = basis[:, used], inverse[used]
            return Presolved(problem, points, basis, len(inverse), inverse=inverse, rest=rest)
    return Presolved(problem, X, basis, p, unit=unit, inverse=inverse)


def heaviest(objective: Objective, column: int) -> float:
    """Return about the largest diagonal entry that a strict regulariser allows the optimum."""
    strict = objective.regularisation
    if strict.divergence:
        return float((strict.divergence.whitening[0][column : column + 1, :] ** 2).sum())
    prior = strict.prior if isinstance(strict.prior, float) else strict.prior.diagonal().max()
    return float(prior + np.sqrt(objective.magnitude / strict.weight))


def _span(X: Floats, prior: Matrix) -> tuple[Floats, Floats, float] | None:
    """Return axes that span the points, the prior's factor outside them, and their rounding.

    Return None if they would leave out no direction, or the prior ties the others to them.
    """
    if (found := span_of(X, with_others=bool(prior.any()))) is None:
        return None
    axes, size, rounding_bound = found
    span = np.ascontiguousarray(axes[:, :size])
    kept = _prior_outside(span, axes[:, size:], prior)
    return None if kept is None else (span, kept, rounding_bound)


def span_of(X: Floats, *, with_others: bool) -> tuple[Floats, int, float] | None:
    """Return orthonormal axes, how many of the first span the points, and the rotation's error.

    Return None if that takes all p axes. `with_others` asks for the remaining ones too.
    """
    X = X[X.any(axis=1)] if X.any() else X[:1]  # The central point spans nothing.
    (n, p), spread = X.shape, np.abs(X).max(axis=0)
    # A rotation would lose these in rounding. They keep their axes, if that at most doubles n.
    faint = (spread > 0) & (spread < _FAINT * spread.max())
    faint &= faint.sum() <= n
    if (size := n + int(faint.sum())) >= p:
        return None
    least = spread[(spread > 0) & ~faint].min(initial=np.inf)
    axes = _axes(X, faint, p if with_others else size)
    return axes, size, 8 * EPSILON * float(spread.max() / least)


def _prior_outside(span: Floats, unused: Floats, prior: Matrix) -> Floats | None:
    """Factor the prior's block on the directions that no point uses, which M keeps.

    Return None if the prior ties those directions to the points' span.
    """
    if (multiple := identity_multiple(prior)) or not prior.any():
        return unused * np.sqrt(multiple)
    if np.linalg.norm(span.T @ prior @ unused) > 8 * len(prior) * EPSILON * norm(prior):
        return None
    return unused @ positive_factor(unused.T @ prior @ unused)


def _axes(X: Floats, faint: Bools, count: int) -> Floats:
    """Return (p, count) orthonormal columns: first the faint features, then the points' span."""
    if not (own := int(faint.sum())):
        return _unaligned_axes(X, count)
    axes = np.zeros((len(faint), count))
    axes[np.flatnonzero(faint), np.arange(own)] = 1.0
    axes[~faint, own:] = _unaligned_axes(X[:, ~faint], count - own)
    return axes


def _unaligned_axes(X: Floats, count: int) -> Floats:
    """Do as `spanning_axes` does, but with axes that depend on the points' span alone.

    Results keep these axes. Those of a QR factorisation all but equal the points, in their order.
    """
    span = spanning_axes(X, len(X))
    turn, upper = np.linalg.qr(span.T @ np.random.default_rng(0).standard_normal(span.shape))
    span = span @ (turn * np.sign(upper.diagonal()))
    return span if count == len(X) else spanning_axes(span.T, count)

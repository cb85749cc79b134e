"""The margin-ratio problems of Dong (2018)."""

from typing import Literal

from numpy.typing import ArrayLike

from ..problem import Problem
from ..rows import AllPairs, Relation
from ..support import checks
from ..terms import Hinge, Largest, PointSlack


def margin_ratio(
    X: ArrayLike,
    y: ArrayLike,
    *,
    dispersion: Literal["diameter", "intra"] = "diameter",
    c: float | None = None,
    tail: float = 0.0,
    slack: Literal["pair", "point"] = "pair",
    diagonal: bool = False,
) -> Problem:
    """Minimise c * dispersion + the sum of max(2 - rho, 0) over the between-class pairs.

    These are (2.11) and (2.13) of Dong (2018), for any number of classes.

    Parameters
    ----------
    X : array_like, shape (n, p)
    y : array_like, shape (n,)
        Class labels.
    dispersion : {"diameter", "intra"}, default "diameter"
        The largest rho over all pairs, or over the same-class pairs.
    c : float, optional
        The weight of the dispersion. The default is n / 2.
    tail : float in [0, 1], default 0
        Replace the largest rho by the mean of this share of the largest.
    slack : {"pair", "point"}, default "pair"
        One slack per pair, or one per point (at most 3,000 points).
    diagonal : bool, default False
        Learn one weight per feature.

    Returns
    -------
    Problem
    """
    checks.check_choice(dispersion, "dispersion", ("diameter", "intra"))
    checks.check_choice(slack, "slack", ("pair", "point"))
    X = checks.as_features(X)
    labels = checks.as_labels(y, len(X))[1]
    c = len(X) / 2 if c is None else checks.as_number(c, "c", positive=True)
    relation: Relation = "all" if dispersion == "diameter" else "within"
    spread = Largest(AllPairs(labels, relation, similar=True, margin=0.0), c, tail)
    between = AllPairs(labels, "between", similar=False, margin=2.0)
    loss = Hinge(between) if slack == "pair" else PointSlack(labels)
    problem = Problem(X, [spread, loss], diagonal=diagonal)
    return problem._described(dispersion=dispersion, c=c, tail=spread.tail, slack=slack)

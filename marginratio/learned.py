"""A learned metric as results, estimators and pipelines hold it, and its features' shares."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .problems.support import checks
from .problems.support.arrays import Floats
from .solvers.result import Result, low_rank_of

if TYPE_CHECKING:
    from pandas import Series
    from sklearn.base import BaseEstimator

    Model: TypeAlias = Result | BaseEstimator


class View(NamedTuple):
    """Points of shape (n, p) as the metric sees them, but for a shift, with its (r, p) map."""

    X: Floats
    components: Floats
    names: Sequence[str] | None


class Distance:
    """The distance under a map. Unlike a function, an object can be pickled without its path."""

    def __call__(
        self, components: Floats, u: ArrayLike, v: ArrayLike, squared: bool = False
    ) -> float:
        u, v = np.asarray(u, float).ravel(), np.asarray(v, float).ravel()
        if not len(u) == len(v) == components.shape[1]:
            raise ValueError(
                f"u and v must each have {components.shape[1]} features, not {len(u)} and {len(v)}."
            )
        step = components @ (u - v)
        return float(step @ step if squared else np.sqrt(step @ step))


def feature_shares(model: "Model", X: ArrayLike) -> "Series":
    """Return each feature's share of the learned squared distances between points.

    With S the covariance of X, feature j has the share (M S)_jj / tr(M S). Unlike M's diagonal,
    this does not depend on a feature's units, and does not favour one that is rarely non-zero.
    A negative share belongs to a feature that serves to cancel part of another.

    The shares describe the metric, and do not show which features matter: noise that the metric
    has not dropped gets its share too. To select features, use `estimators.MetricSelector`.

    Parameters
    ----------
    model : Result, fitted estimator, or a fitted Pipeline that holds one
    X : array_like, shape (n, p)
        The points, as `fit` takes them. A frame's columns are matched by name, and a result's
        `scale` is applied.

    Returns
    -------
    pandas.Series
        The shares, largest first, by the features' names or else their positions. They add up
        to 1, or are all 0 if the metric puts all points at distance 0.
    """
    import pandas as pd

    points, components, names = view(model, X)
    points = points - points.mean(axis=0)
    parts = (((points @ components.T).T @ points) * components).sum(axis=0)
    shares = pd.Series(parts / (parts.sum() or 1.0) + 0.0, names, name="share")
    return shares.sort_values(ascending=False, kind="stable")


def result_of(model: "Model") -> Result:
    """Return the result itself, or that of a fitted estimator."""
    return model if isinstance(model, Result) else _learner(model)[1].result_


def components_of(model: "Model", *, whole: bool = True) -> Floats:
    """Return the rows of the map that are not 0. An estimator's may be cut or refitted.

    Unless `whole`, those of a wide result along which no training points differ are left out.
    """
    if isinstance(model, Result):
        held, components = low_rank_of(model), model.refitted
        if components is None:
            components = held.components(held.rank) if whole else held.rows
    else:
        components = _learner(model)[1].components_
    return components[components.any(axis=1)]


def view(model: "Model", X: Any) -> View:
    """Return the points in the order and units of the model's features."""
    result = result_of(model)
    known, names = result.feature_names, _column_names(X)
    if not isinstance(model, Result):
        for step in _learner(model)[0]:
            X = step.transform(X)
            names = _names_after(step, names)
    if known and (given := _column_names(X)) and given != known:
        if absent := [name for name in known if name not in given]:
            raise ValueError(f"X has no column {absent[0]!r}, which the metric was learned on.")
        X = X[list(known)]
    X, components = checks.as_features(X), components_of(model, whole=False)
    if X.shape[1] != components.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, and the metric has {components.shape[1]}.")
    return View(X if result.scale is None else X / result.scale, components, known or names)


def _learner(model: Any) -> tuple[list[Any], Any]:
    """Return the pipeline's steps before the last fitted convex estimator, and that estimator."""
    steps = [step for _, step in getattr(model, "steps", [(None, model)])]
    for place, step in reversed(list(enumerate(steps))):
        if isinstance(getattr(step, "result_", None), Result) and hasattr(step, "components_"):
            return [each for each in steps[:place] if hasattr(each, "transform")], step
    raise TypeError(
        "Expected a Result, a fitted convex estimator or a pipeline that holds one, not this "
        f"{type(model).__name__}. An estimator must be fitted first."
    )


def _column_names(X: Any) -> tuple[str, ...] | None:
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _names_after(step: Any, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if names is None or not hasattr(step, "get_feature_names_out"):
        return None
    return tuple(np.asarray(step.get_feature_names_out(names), str).tolist())

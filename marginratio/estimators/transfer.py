"""The metric-transfer transformer."""

from copy import deepcopy
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from marginratio.problems.builders.metric_transfer import transfer
from marginratio.problems.problem import Problem

from .arguments import estimator
from .learner import Training
from .transformer import MetricTransformer


@estimator
class MetricTransfer(MetricTransformer):
    """Adapt a source metric to a few labelled rows (Perrot and Habrard, 2015).

    It solves `marginratio.problems.transfer`.

    Parameters
    ----------
    prior : array-like of shape (n_features, n_features) or fitted estimator, optional
        The source metric; the default is the identity. An estimator gives L'L, where L is its
        `components_`. It is never fitted here, and a `clone` of this transformer keeps it fitted.
    rule : {"default", "published"}, default "default"
        How `margins` and `lam` are set when they are None.
    beta : float, optional
        The penalty centres on beta * prior. The default minimises the generalisation bound.
    lam : float, optional
        The weight of the penalty.
    margins : (float, float), optional
        Same-class pairs should have a squared distance under the first, and other pairs over
        the second.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
    beta_, lam_ : float
        The values used. `beta_` is 0 if the source metric is ignored.
    margins_ : (float, float)
    """

    prior: ArrayLike | BaseEstimator | None = None
    rule: Literal["default", "published"] = "default"
    beta: float | None = None
    lam: float | None = None
    margins: tuple[float, float] | None = None

    _recorded = ("beta", "lam", "margins")

    def _problem(self, data: Training) -> Problem:
        return transfer(
            data.X,
            data.y,
            prior=self._prior_matrix(),
            rule=self.rule,
            beta=self.beta,
            lam=self.lam,
            margins=self.margins,
            diagonal=self.diagonal,
        )

    def _prior_matrix(self) -> ArrayLike | None:
        source: Any = self.prior
        if not hasattr(source, "fit"):
            return source
        if not hasattr(source, "components_"):
            raise ValueError(
                f"The prior, a {type(source).__name__}, has no components_: it is not fitted, or "
                "is no linear map. In a parameter grid, which unfits its values, wrap it in "
                "sklearn.frozen.FrozenEstimator or pass its matrix."
            )
        ours, theirs = (getattr(model, "feature_names_in_", None) for model in (self, source))
        if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
            raise ValueError(
                "The prior was fitted on other column names than those of X, or in another order. "
                "To match the columns by position, pass its matrix."
            )
        return source.components_.T @ source.components_

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        # The prior is data, and a clone of it would have forgotten what it learned.
        twin.prior = deepcopy(self.prior)
        return twin

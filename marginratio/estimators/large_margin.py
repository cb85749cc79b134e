"""The LMNN and LMML transformers, which differ only in their regulariser."""

from collections.abc import Mapping
from typing import Any, Literal

from marginratio.problems.builders.large_margin import lmml, lmnn
from marginratio.problems.problem import Problem
from marginratio.problems.support.arrays import Ints

from .arguments import estimator
from .learner import Training
from .passes import PassLearner
from .transformer import MetricTransformer


def _shared(model: "LMNN | LMML") -> dict[str, Any]:
    """Return the arguments that both builders take."""
    names = "n_neighbors", "loss_weight", "slack", "diagonal"
    return {name: getattr(model, name) for name in names}


@estimator
class LMNN(PassLearner):
    """Large-margin nearest neighbours: pull each row's targets in, and push impostors out.

    It solves `marginratio.problems.lmnn`. metric-learn's ``regularization=r`` is
    ``loss_weight=(1 - r) / r``.

    Parameters
    ----------
    n_neighbors : int, default 3
        Each row's targets are this many nearest rows of its class, by Euclidean distance.
    loss_weight : float, default 1
        The weight of the impostors' hinge loss.
    slack : {"triplet", "point"}, default "triplet"
        Add up every triplet's hinge, or only the largest of each point.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The last pass's solve, with the whole metric and its certificate.
    n_iter_ : int
        Of the last pass.
    targets_ : ndarray of shape (n_samples, n_neighbors)
        The last pass's targets, with which `lmnn` builds the problem that `result_` solves.
    """

    n_neighbors: int = 3
    loss_weight: float = 1.0
    slack: Literal["triplet", "point"] = "triplet"

    _recorded = ("targets",)
    _unpenalised = True

    def _problem(self, data: Training) -> Problem:
        return lmnn(data.X, data.y, **_shared(self))

    def _retargeted(self, data: Training, given: Mapping[str, Any], targets: Ints) -> Problem:
        return lmnn(data.X, data.y, targets=targets, **_shared(self))


@estimator
class LMML(MetricTransformer):
    """Large-margin metric learning: LMNN's loss, with the penalty |M|_F^2 in place of the pull.

    It solves `marginratio.problems.lmml`. The penalty depends on X's units, so standardise first.

    Parameters
    ----------
    n_neighbors, loss_weight, slack
        As for `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map L, with rows in order of the variance of the transformed training data.
    result_ : Result
        The solve, with the whole metric and its certificate.
    n_iter_ : int
    """

    n_neighbors: int = 3
    loss_weight: float = 1.0
    slack: Literal["triplet", "point"] = "triplet"

    _pulls_whole_classes = False

    def _problem(self, data: Training) -> Problem:
        return lmml(data.X, data.y, **_shared(self))

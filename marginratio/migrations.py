"""Open the pickles of earlier releases, which named classes by their files and held their layout.

`OLD_NAMES` says what each old path stands for, and `_FIELDS` turns an old object's attributes into
a stored form of `pickles.py`. pickle looks a class up by importing its module. So an old module
that is gone is made up on demand, and one that remains is given the names that it has lost.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .pickles import FORMS, restore
from .problems.stored import Fields
from .problems.support.psd import scaled_identity
from .solvers.dual import Dual
from .solvers.records import TRACE


class _Attributes(SimpleNamespace):
    """Stands for a private class whose attributes are only read here, or are derived again."""


class _Items:
    """Stands for a private named tuple, and gives a plain one."""

    def __new__(cls, *items: Any) -> Any:
        return items


class _ScaledIdentity:
    def __new__(cls, size: int, multiple: float) -> Any:
        return scaled_identity(size, multiple)


# For each old module, its classes. A plain name is now a kind of `FORMS` or else a public name.
# A pair gives the old name, and then the new name or a stand-in.
OLD_NAMES: dict[str, list[str | tuple[str, Any]]] = {
    "estimators.large_margin": ["LMML", "LMNN"],
    "estimators.lipschitz": ["LipschitzClassifier"],
    "estimators.margin_ratio": ["MarginRatio"],
    "estimators.margin_ratio_cv": ["MarginRatioCV"],
    "estimators.nonconvex.local": ["LocalMetricClassifier"],
    "estimators.nonconvex.mlie": ["MLIEClassifier", "SmoothMLIEClassifier"],
    "estimators.retrieval": ["RetrievalAdapter"],
    "estimators.selector": ["MetricSelector"],
    "estimators.soft_lmnn": ["SoftLMNN", "SoftLMNNCV"],
    "estimators.transfer": ["MetricTransfer"],
    "estimators.transformer": [("_distance", restore("Distance", {}))],
    "estimators.tuples.orderings": ["LSML", "TripletMetric"],
    "estimators.tuples.pairs": ["ITML", "MMC", "PairMetric", "SDML"],
    "estimators.tuples.supervised": ["Supervised"],
    "problems.builders.scale": [("BetaAtLimit", "DataWarning")],
    "problems.errors": ["ConvergenceWarning", "DataWarning", "TooLargeError"],
    "problems.listed": [("Listed", _Items)],
    "problems.maps.affine": ["Affine"],
    "problems.measures": ["Diagnostics", "TransferBounds"],
    "problems.problem": ["Problem"],
    "problems.rows": ["AllPairs", "Impostors", "Pairs", "Triplets", ("ClassOrder", _Attributes)],
    "problems.rows.explicit": ["Pairs", "Triplets"],
    "problems.rows.implicit": ["AllPairs", "Impostors", ("ClassOrder", _Attributes)],
    "problems.rows.listed": [("Listed", _Items)],
    "problems.rows.matches": ["Matches"],
    "problems.support.diagonal": [("Diagonal", _Attributes)],
    "problems.support.errors": ["ConvergenceWarning", "DataWarning", "TooLargeError"],
    "problems.support.immutable": [("_Identity", _ScaledIdentity)],
    "problems.terms": ["Frobenius", "Hinge", "Largest", "Linear", "PointSlack"],
    "problems.terms.frobenius": ["Frobenius"],
    "problems.terms.hard": ["Hard"],
    "problems.terms.hinge": ["Hinge"],
    "problems.terms.l1": ["L1"],
    "problems.terms.largest": ["Largest"],
    "problems.terms.linear": ["Linear"],
    "problems.terms.logdet": ["LogDet"],
    "problems.terms.point_slack": ["ListedPointSlack", "PointSlack"],
    "problems.terms.softmax": ["Softmax"],
    "problems.terms.tuples.broken_bounds": ["BrokenBounds"],
    "problems.terms.tuples.crowding": ["Crowding"],
    "problems.terms.tuples.logistic": ["PairLogistic", "TripletLogistic"],
    "problems.terms.tuples.smooth": ["Smooth"],
    "problems.terms.tuples.squared_residuals": ["SquaredResiduals"],
    "solvers.backends": ["ADMM", "Auto", "Cvxpy", "Factored", "InteriorPoint", "PublishedADMM"],
    "solvers.certificate": ["Certificate"],
    "solvers.certificate.certify": ["Certificate"],
    "solvers.comparison": ["Comparison"],
    "solvers.components": [("LowRank", _Items)],
    "solvers.dual": ["Dual", "Multipliers", ("DualAt", "Dual")],
    "solvers.forecast": [("Forecast", "Result")],
    "solvers.options": ["Options"],
    "solvers.query_map.result": [("QueryMapResult", "Result")],
    "solvers.records": ["Status"],
    "solvers.reports.comparison": ["Comparison"],
    "solvers.reports.profiles": ["Profile"],
    "solvers.result": ["Interrupted", "Result", "Status"],
    "solvers.working_set.predictor": [("PredictedStart", "Result")],
}


def _without_underscores(state: Fields) -> Fields:
    return {name.lstrip("_"): value for name, value in state.items()}


def _picked(state: Fields, *names: str) -> Fields:
    return _without_underscores({name: state.get(name) for name in names})


def _listed(state: Fields) -> Fields:
    return dict(zip(("anchor", "near", "far", "offset"), state["_listed"], strict=True))


def _implicit(*names: str) -> Callable[[Fields], Fields]:
    return lambda state: _picked(state, "margin", *names) | {"y": state["labels"]}


def _affine(state: Fields) -> Fields:
    table = dict(zip(("values", "columns", "starts"), state["_stored"], strict=True))
    return table | _picked(state, "_size", "offsets")


def _result(state: Fields) -> Fields:
    """Also take the result of a query map, and a predicted start, which were other classes."""
    if (query_map := state.pop("query_map", None)) is not None:
        state |= {"low_rank": (query_map,), "rank": len(query_map), "dual": Dual(())}
        state |= {"solver": "lbfgs", "trace": np.empty(0, TRACE), "fingerprint": ""}
    return _without_underscores({name: state[name] for name in state.keys() - {"distance"}})


def _dual(state: Fields) -> Fields:
    if "reference" in state:
        return _picked(state, "terms", "reference")
    if isinstance(factor := state["_factor"], np.ndarray):
        return {"terms": state["terms"], "reference": factor.T}
    reference = np.zeros(factor.shape[::-1])  # A diagonal factor has one entry in each column.
    reference[np.arange(len(reference)), factor.rows] = factor.values
    return {"terms": state["terms"], "reference": reference}


def _comparison(state: Fields) -> Fields:
    errors = state.get("errors", {})
    outcomes = state["_results"] | state["refusals"] | errors
    return {"outcomes": [(name, outcomes[name]) for name in state["_labels"]], "failed": [*errors]}


# Any other kind's fields are its old attributes, less their underscores.
_FIELDS: dict[str, Callable[[Fields], Fields]] = {
    "Pairs": _listed,
    "Triplets": _listed,
    "AllPairs": _implicit("relation", "similar"),
    "Impostors": _implicit("targets"),
    "Affine": _affine,
    "Linear": lambda state: _picked(state, "_root", "C"),
    "Softmax": lambda state: _picked(state, "rows", "weights"),
    "Smooth": lambda state: _picked(state, "pairs", "function", "_expression"),
    "Result": _result,
    "Dual": _dual,
    "Comparison": _comparison,
}
# The attributes that a class has gained, each with the value under which it acts as it did.
_GAINED: dict[str, Fields] = {
    "Comparison": {"_runs": {}},
    "LMNN": {"passes": 1},
    "Softmax": {"weights": None},
    "Supervised": {"preprocessor": None},
}


def _migrate_form(kind: str) -> None:
    """Give a kind's class a hook. Only an old pickle sets a state on it, or a caller's subclass."""
    cls: Any = FORMS[kind].cls
    inherited = getattr(cls, "__setstate__", lambda self, state: self.__dict__.update(state))

    def set_state(self: Any, state: Fields) -> None:
        if type(self).__module__.partition(".")[0] != "marginratio":
            inherited(self, _GAINED.get(kind, {}) | state)
            return
        restored = restore(kind, _FIELDS.get(kind, _without_underscores)(state))
        object.__setattr__(self, "__class__", type(restored))
        self.__dict__.update(vars(restored))

    cls.__setstate__ = set_state


def _migrate_estimator(cls: Any) -> None:
    """Give an estimator's class a hook that adds what old pickles lack, and leaves new ones be."""
    inherited = cls.__setstate__

    def set_state(self: Any, state: Fields) -> None:
        inherited(self, _GAINED.get(cls.__name__, {}) | state)
        # The features' names and the map were once kept on the estimator, and not on its result.
        if hasattr(self, "_described") and {"result_", "components_"} <= state.keys():
            self.result_ = self._described(self.result_, self.components_)

    cls.__setstate__ = set_state


def _stand_in(module: str, name: str) -> Any:
    """Return what an old module's name stands for now."""
    row = OLD_NAMES.get(module.removeprefix("marginratio."), [])
    found = dict((each, each) if isinstance(each, str) else each for each in row).get(name)
    if found is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if not isinstance(found, str):
        return found
    if found in FORMS:
        return FORMS[found].cls
    # The estimators come last, as they load scikit-learn.
    packages = map(import_module, ("marginratio", "marginratio.solvers", "marginratio.estimators"))
    return next(getattr(package, found) for package in packages if found in package.__all__)


def _with_old_names(module: ModuleType) -> ModuleType:
    vars(module).setdefault("__getattr__", partial(_stand_in, module.__name__))
    return module


class _OldModules(MetaPathFinder, Loader):
    """Imports the modules of `OLD_NAMES` and their packages, whether or not they still exist."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(f"marginratio.{old}.".startswith(f"{name}.") for old in OLD_NAMES):
            return None
        for finder in sys.meta_path:
            spec = None if isinstance(finder, _OldModules) else finder.find_spec(name, path, target)
            if spec and spec.loader:  # A folder that is left with only a cache has no loader.
                loader: Any = copy.copy(spec.loader)
                loader.create_module, spec.loader = self.create_module, loader
                return spec
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _with_old_names(ModuleType(spec.name))

    def exec_module(self, module: ModuleType) -> None:
        """Do nothing, as a module that is gone has no code."""


def install() -> None:
    """Make old pickles open. Opening one imports `marginratio`, which calls this."""
    sys.meta_path.insert(0, _OldModules())
    for old in OLD_NAMES:
        if module := sys.modules.get(f"marginratio.{old}"):
            _with_old_names(module)
    for kind in FORMS:
        _migrate_form(kind)


def install_estimators() -> None:
    """Do the same for the estimators, which are imported only on demand."""
    package = sys.modules["marginratio.estimators"]
    for name in package.__all__:
        _migrate_estimator(getattr(package, name))

"""From the flags that the learning commands share to a problem and its options."""

import inspect
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import problems
from ..advice import has_mixed_units, warn_of_overfitting
from ..problems.problem import Problem
from ..problems.support import checks
from ..problems.support.arrays import Floats
from ..problems.support.errors import DataWarning, warn
from ..solvers.driver.log import ProgressLine
from ..solvers.result import Result
from .arguments import PROBLEMS, PROBLEMS_FOR, Unchosen, flag
from .reading.comparisons import Comparisons
from .reading.dataset import Dataset, read_compared, read_labelled
from .reading.source import Source
from .reading.table import canonical
from .report import counted, listing

_UNPENALISED = ("margin-ratio", "lmnn")
_NAMED_PRIORS = ("identity", "variance")
_LINKS = ("pairs", "triplets", "matches")
# Each of these options needs one of those beside it.
_NEEDS = {
    **dict.fromkeys(["documents", "side", "document_id"], ("matches",)),
    **dict.fromkeys(["id", "numbered_from"], _LINKS),
    **{f"test_{kind}": (kind,) for kind in _LINKS},
    "matches": ("documents",),
}


class Scaling(NamedTuple):
    """The map (X - mean) / scale, with both of shape (p,). The default changes nothing."""

    mean: Floats | None = None
    scale: Floats | None = None

    @classmethod
    def of(cls, X: Floats) -> "Scaling":
        # A constant column's deviation is rounding noise, which must not be blown up.
        return cls(X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0))

    def apply(self, X: Floats) -> Floats:
        return X if self.mean is None or self.scale is None else (X - self.mean) / self.scale


@dataclass(frozen=True, eq=False)
class Task:
    """A problem, the arguments for `solve`, and the data and scaling behind them."""

    problem: Problem
    options: dict[str, Any]
    data: Dataset
    scaling: Scaling
    heading: str

    def described(self, result: Result) -> Result:
        """Return the result with what it takes to apply it to another file."""
        mean, scale = self.scaling
        return result._with(feature_names=self.data.feature_names, mean=mean, scale=scale)


def prepare(args: Namespace, path: str | None = None) -> Task:
    """Return the task on DATA, or on the file at `path`."""
    source = Source.of(args, path)
    if isinstance(args.problem, Unchosen):
        args.problem = PROBLEMS_FOR[supervision(args)][0]
    arguments = builder_arguments(args, [args.problem])[args.problem]
    data = load(args, source)
    X = checks.as_features(data.X)
    scaling = Scaling.of(X) if args.standardize else Scaling()

    options = solve_options(args)
    if args.warm_start is not None:
        saved, metric = _load_metric(args.warm_start, data, scaling)
        # The multipliers are worth passing on only where the coordinates are the same.
        options["warm_start"] = saved if np.array_equal(metric, saved.metric) else metric
    with ProgressLine(options["verbose"]) as line:
        line.begin(f"building {args.problem}")
        y = data.comparisons or data.y
        problem = build(args.problem, arguments, scaling.apply(X), y, data, scaling, options)
    heading = (
        f"{args.problem} on {source.path}: {data.summary}" + ", standardized" * args.standardize
    )
    return Task(problem, options, data, scaling, heading)


def load(args: Namespace, source: Source) -> Dataset:
    with ProgressLine(args.verbose is not False) as line:
        line.begin("reading")
        if (kind := supervision(args)) == "labels":
            return read_labelled(source)
        return read_compared(source, getattr(args, kind), kind[:-1], args.numbered_from)


def supervision(args: Namespace) -> str:
    """Return what the command learns from, and refuse the flags that belong to something else."""
    given = {option for option, value in vars(args).items() if value is not None}
    for option, needed in _NEEDS.items():
        if option in given and not given & set(needed):
            choices = [flag(each) for each in needed if each in args]
            raise ValueError(f"{flag(option)} needs {' or '.join(choices)}.")
    kind = next((kind for kind in _LINKS if kind in given), "labels")
    if kind != "matches" and args.lam == "auto":
        raise ValueError("--lam auto needs --matches.")
    # With matches, one side may have ids and the other numbers.
    if kind != "matches" and {"id", "numbered_from"} <= given:
        raise ValueError("--numbered-from does not apply with --id.")
    return kind


def builder_options() -> set[str]:
    """Return the arguments of every problem that is not learned from matches."""
    return {option for problem in PROBLEMS for option in _keywords(problem)}


def solve_options(args: Namespace) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in ("tol", "time_limit", "max_iter", "n_jobs")}
    return options | {"verbose": sys.stderr.isatty() if args.verbose is None else args.verbose}


def builder_arguments(args: Namespace, chosen: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the given flags that each chosen problem takes, and refuse those that none does."""
    for kind, names in PROBLEMS_FOR.items():
        if kind != supervision(args) and (unfit := [name for name in chosen if name in names]):
            source = "class labels" if kind == "labels" else f"{flag(kind)} FILE"
            raise ValueError(
                f"{unfit[0]} learns from {source}. With {supervision(args)}, choose from "
                f"{', '.join(PROBLEMS_FOR[supervision(args)])}."
            )
    accepted = {problem: _keywords(problem) for problem in PROBLEMS}
    arguments: dict[str, dict[str, Any]] = {problem: {} for problem in chosen}
    for option, value in vars(args).items():
        takers = [problem for problem in PROBLEMS if option in accepted[problem]]
        if not takers or value is None:
            continue
        if not set(chosen) & set(takers):
            choice = flag("problems" if "problems" in args else "problem")
            raise ValueError(
                f"{flag(option)} does not apply to {choice} {','.join(chosen)}, only to "
                f"{', '.join(takers)}."
            )
        for problem in set(chosen) & set(takers):
            arguments[problem][option] = value
    return arguments


def build(
    name: str,
    arguments: dict[str, Any],
    X: Floats,
    y: np.ndarray | Comparisons,
    data: Dataset,
    scaling: Scaling,
    options: dict[str, Any],
) -> Problem:
    """Return a problem on some of the data's points, which are already scaled."""
    if "prior" in arguments and not (name == "soft-lmnn" and arguments["prior"] in _NAMED_PRIORS):
        arguments = arguments | {"prior": _load_metric(arguments["prior"], data, scaling)[1]}
    if not isinstance(y, Comparisons):
        if name in ("soft-lmnn", "sparse-lmnn"):
            return _estimators_problem(name, arguments, X, y, options)
        return _builder(name)(X, y, **arguments)
    if "prior" in _keywords(name) and "prior" not in arguments and has_mixed_units(X):
        warn("A few features' units drown the others. Consider --standardize.", DataWarning)
    if y.weights is not None and (y.weights != 1).any():
        if "weights" not in _keywords(name):
            raise ValueError(f"{name} takes no weights. Remove their column, or use soft-pairs.")
        arguments = arguments | {"weights": y.weights}
    labels = () if y.similar is None else (y.similar,)
    return _builder(name)(X, y.indices, *labels, **arguments)


def _estimators_problem(
    name: str, arguments: dict[str, Any], X: Floats, y: np.ndarray, options: dict[str, Any]
) -> Problem:
    """Return the problem that the estimator would solve, as its defaults are the safe ones."""
    from ..estimators import MetricSelector, SoftLMNN  # scikit-learn takes a second to import.
    from ..estimators.learner import Training

    data = Training(X, checks.as_labels(y, len(X))[1])
    if name == "soft-lmnn":
        return SoftLMNN(**arguments)._problem(data)
    limits = {limit: options[limit] for limit in ("time_limit", "max_iter", "n_jobs")}
    selector = MetricSelector(**arguments, **limits)
    data = selector._prepared(data)
    return selector._problem(data, selector._choose(data)[0])


def warn_if_few_points(args: Namespace, problem: str, X: Floats) -> None:
    if problem in _UNPENALISED and not args.diagonal:
        warn_of_overfitting(X, problem, "the problem soft-lmnn (SoftLMNN in Python)")


def component_count(args: Namespace, p: int, default: int | None = None) -> int:
    """Return how many of the p components --n-components keeps."""
    if args.n_components is None:
        return default or p
    if checks.as_count(args.n_components, "--n-components") > p:
        raise ValueError(
            f"--n-components {args.n_components} is more than the {counted(p, 'feature')}."
        )
    return args.n_components


def _builder(problem: str) -> Callable[..., Problem]:
    return getattr(problems, problem.replace("-", "_"))


def _keywords(problem: str) -> list[str]:
    return inspect.getfullargspec(_builder(problem)).kwonlyargs


def _load_metric(path: str, data: Dataset, scaling: Scaling) -> tuple[Result, Floats]:
    """Return a saved result, and the same distance in this problem's column order and units."""
    saved, p = Result.load(path), data.X.shape[1]
    if len(saved.metric) != p:
        raise ValueError(
            f"{path} has {counted(len(saved.metric), 'feature')}, and the data has {p:,}."
        )
    order = list(range(p))
    if saved.feature_names and data.feature_names:
        order = _positions(data.feature_names, list(map(canonical, saved.feature_names)), path)
    elif saved.feature_names or data.feature_names:
        unnamed = "the data" if saved.feature_names else path
        warn(f"Columns are matched by position, as {unnamed} has no names.", DataWarning)
    ratio = np.ones(p) if scaling.scale is None else scaling.scale
    if saved.scale is not None:
        ratio = ratio / saved.scale[order]
    return saved, saved.metric[np.ix_(order, order)] * np.outer(ratio, ratio)


def _positions(names: Sequence[str], saved: Sequence[str], path: str) -> list[int]:
    if unknown := [name for name in names if name not in saved]:
        raise ValueError(
            f"{path} was learned without {listing(map(repr, unknown))}. Its features are "
            f"{listing(map(repr, saved))}."
        )
    return [saved.index(name) for name in names]

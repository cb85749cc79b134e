"""From the flags that the learning commands share to data, a method and its solve."""

import inspect
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import problems
from ..advice import has_mixed_units, warn_of_overfitting
from ..problems.problem import Problem, objective_of
from ..problems.rows.matches import Matches
from ..problems.support import checks
from ..problems.support.arrays import Floats
from ..problems.support.errors import DataWarning, warn
from ..ranking import ranking_scores
from ..solvers.driver.log import ProgressLine
from ..solvers.reports.restriction import check_restrictable, restrict
from ..solvers.result import Result
from ..solvers.solve import solve, solve_quietly, warn_of_data
from ..solvers.storage import load_maps
from .arguments import PROBLEMS, PROBLEMS_FOR, Unchosen, flag
from .reading.dataset import Dataset, linked, read_corpus, read_labelled, read_points
from .reading.source import Source
from .reading.table import canonical
from .report import counted, listing

if TYPE_CHECKING:
    from ..estimators import RetrievalAdapter

_UNPENALISED = ("margin-ratio", "lmnn")
_NAMED_PRIORS = ("identity", "variance")
_LIMITS = ("time_limit", "max_iter", "n_jobs")
_LINKS = {"pairs": "pair", "triplets": "triplet", "matches": "match"}
# Each of these options needs one of those beside it.
_NEEDS = {
    **dict.fromkeys(
        ["documents", "side", "document_id", "query_ids", "document_ids"], ("matches",)
    ),
    **dict.fromkeys(["id", "numbered_from", "links_header", "links_skip_lines"], tuple(_LINKS)),
    "test_links_skip_lines": tuple(f"test_{kind}" for kind in _LINKS),
    "test_query_ids": ("test_matches",),
    **{f"test_{kind}": (kind,) for kind in _LINKS},
    "matches": ("documents",),
}
_WITH_MATCHES = ("lam", "beta", "diagonal")
_NOT_WITH_MATCHES = (
    *("pairs", "triplets", "label", "labels", "test_labels"),
    *("problem", "problems", "standardize", "trace"),
)
_LOOSEST_TOLERANCE = 1e-6  # Which constraints bind should not depend on a study's tolerance.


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
    """One method on one set of data, ready to solve.

    Attributes
    ----------
    learner : Problem or RetrievalAdapter
        A problem on the scaled points or, for matches, the adapter that states its own.
    options : dict
        The arguments for `solve`.
    """

    learner: "Problem | RetrievalAdapter"
    options: dict[str, Any]
    data: Dataset
    scaling: Scaling
    heading: str = ""

    @classmethod
    def of(
        cls, args: Namespace, method: str, arguments: dict[str, Any], data: Dataset, verbose: bool
    ) -> "Task":
        """Return the task of a problem, or of a side of retrieval, with its own arguments."""
        options = {name: getattr(args, name) for name in (*_LIMITS, "tol")}
        options["verbose"] = verbose
        if data.documents is not None:
            from ..estimators import RetrievalAdapter  # scikit-learn takes a second to import.

            adapter = RetrievalAdapter(**arguments, **options).set_params(side=method)
            if getattr(args, "warm_start", None) is not None:
                _start_from_maps(adapter, args.warm_start, data)
            return cls(adapter, options, data, Scaling())
        X = checks.as_features(data.X)
        scaling = Scaling.of(X) if args.standardize else Scaling()
        if getattr(args, "warm_start", None) is not None:
            saved, metric = _load_metric(args.warm_start, data, scaling)
            # The multipliers are worth passing on only where the coordinates are the same.
            options["warm_start"] = saved if np.array_equal(metric, saved.metric) else metric
        if "prior" in arguments and not (
            method == "soft-lmnn" and arguments["prior"] in _NAMED_PRIORS
        ):
            arguments = arguments | {"prior": _load_metric(arguments["prior"], data, scaling)[1]}
        problem = _build(method, arguments, replace(data, X=scaling.apply(X)), options)
        return cls(problem, options, data, scaling)

    @property
    def problem(self) -> Problem:
        """The learner, where there are no matches."""
        assert isinstance(self.learner, Problem)
        return self.learner

    def solve(self, solver: str, *, quietly: bool = False, **options: Any) -> Result:
        """Return the result, and warn of a problem's status unless `quietly`.

        An adapter has its solver already, and takes no further options.
        """
        learner, data, links = self.learner, self.data, self.data.links
        if not isinstance(learner, Problem):
            links = links.select(links.indices[:, 1] < len(data.documents.X))
            return learner.fit(
                data.X,
                data.documents.X,
                links.indices,
                links.weights,
                own_documents=data.own_documents,
            ).result_
        if not quietly:
            return solve(learner, solver, **self.options, **options)
        result = solve_quietly(learner, solver, **self.options, **options)
        warn_of_data(learner, result)
        return result


def prepare(args: Namespace, path: str | None = None) -> Task:
    """Return the task on DATA, or on the file at `path`."""
    if (kind := supervision(args)) == "matches":
        title, method = "retrieval", args.side or "queries"
    else:
        if isinstance(args.problem, Unchosen):
            args.problem = PROBLEMS_FOR[kind][0]
        title = method = args.problem
    arguments = method_arguments(args, [method])[method]
    data = load(args, path)
    verbose = sys.stderr.isatty() if args.verbose is None else args.verbose
    with ProgressLine(verbose) as line:
        line.begin(f"building {title}")
        task = Task.of(args, method, arguments, data, verbose)
    return replace(task, heading=f"{title} on {subject(args, data, path)}")


def subject(args: Namespace, data: Dataset, path: str | None = None) -> str:
    return f"{path or args.data}: {data.summary}" + ", standardized" * args.standardize


def load(args: Namespace, path: str | None = None) -> Dataset:
    source, kind = Source.of(args, path), supervision(args)
    with ProgressLine(args.verbose is not False) as line:
        line.begin("reading")
        if kind == "labels":
            return read_labelled(source)
        points = read_corpus(args) if kind == "matches" else read_points(source)
        return linked(points, args, kind, _LINKS[kind], args.numbered_from)


def supervision(args: Namespace) -> str:
    """Return what the command learns from, and refuse the flags that belong to something else."""
    given = {option for option, value in vars(args).items() if value is not None}
    for option, needed in _NEEDS.items():
        if option in given and not given & set(needed):
            choices = [flag(each) for each in needed if each in args]
            raise ValueError(f"{flag(option)} needs {' or '.join(choices)}.")
    kind = next((kind for kind in reversed(_LINKS) if kind in given), "labels")
    if kind != "matches" and args.lam == "auto":
        raise ValueError("--lam auto needs --matches.")
    # With matches, one side may have ids and the other numbers.
    if kind != "matches" and {"id", "numbered_from"} <= given:
        raise ValueError("--numbered-from does not apply with --id.")
    return kind


def method_arguments(args: Namespace, chosen: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the given flags that each chosen method takes, and refuse those that none does."""
    if supervision(args) == "matches":
        return _adapter_arguments(args, chosen)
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


def _build(name: str, arguments: dict[str, Any], data: Dataset, options: dict[str, Any]) -> Problem:
    """Return a problem on the data's points, which are already scaled."""
    X, links = data.X, data.links
    if name in ("soft-lmnn", "sparse-lmnn"):
        return _estimators_problem(name, arguments, X, data.y, options)
    if links is None:
        return _builder(name)(X, data.y, **arguments)
    if "prior" in _keywords(name) and "prior" not in arguments and has_mixed_units(X):
        warn("A few features' units drown the others. Consider --standardize.", DataWarning)
    if (links.weights != 1).any():
        if "weights" not in _keywords(name):
            raise ValueError(f"{name} takes no weights. Remove their column, or use soft-pairs.")
        arguments = arguments | {"weights": links.weights}
    labels = () if links.similar is None else (links.similar,)
    return _builder(name)(X, links.indices, *labels, **arguments)


def _estimators_problem(
    name: str, arguments: dict[str, Any], X: Floats, y: np.ndarray, options: dict[str, Any]
) -> Problem:
    """Return the problem that the estimator would solve, as its defaults are the safe ones."""
    from ..estimators import MetricSelector, SoftLMNN  # scikit-learn takes a second to import.
    from ..estimators.learner import Training

    data = Training(X, checks.as_labels(y, len(X))[1])
    if name == "soft-lmnn":
        return SoftLMNN(**arguments)._problem(data)
    selector = MetricSelector(**arguments, **{limit: options[limit] for limit in _LIMITS})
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


def matches_of(data: Dataset) -> Matches:
    """Return the matches, with those whose documents the corpus lacks."""
    pairs, grades = data.links.indices, data.links.weights
    count = max(len(data.documents.X), pairs[:, 1].max(initial=0) + 1)
    return Matches.checked(pairs, grades, len(data.X), count, data.own_documents)


def scores_by_query(queries: Floats, documents: Floats, data: Dataset) -> dict[str, Floats]:
    """Return each of the ranking scores of these vectors, for each query that has a match."""
    return ranking_scores(queries.astype(float), documents, matches_of(data))


def _builder(problem: str) -> Callable[..., Problem]:
    return getattr(problems, problem.replace("-", "_"))


def _keywords(problem: str) -> list[str]:
    return inspect.getfullargspec(_builder(problem)).kwonlyargs


def _load_metric(path: str, data: Dataset, scaling: Scaling) -> tuple[Result, Floats]:
    """Return a saved result, and the same distance in this problem's column order and units."""
    saved, p = Result.load(path), data.X.shape[1]
    order = _column_order(data, len(saved.metric), saved.feature_names, path)
    ratio = np.ones(p) if scaling.scale is None else scaling.scale
    if saved.scale is not None:
        ratio = ratio / saved.scale[order]
    return saved, saved.metric[np.ix_(order, order)] * np.outer(ratio, ratio)


def _start_from_maps(adapter: "RetrievalAdapter", path: str, data: Dataset) -> None:
    """Make the adapter's fit start from a saved map, in this data's column order."""
    query_map, _, header = load_maps(path)
    if header["side"] != adapter.side:
        raise ValueError(f"{path} can only start a solve with its own --side {header['side']}.")
    order = _column_order(data, query_map.shape[1], header["query_features"], path)
    # A map of the queries alone ends among the documents, so its rows are features too.
    rows = query_map[order] if adapter.side == "queries" else query_map
    adapter.warm_start, adapter.query_map_, adapter.header_ = True, rows[:, order], header


def _column_order(data: Dataset, width: int, saved: Sequence[str] | None, path: str) -> list[int]:
    """Return the place of each of the data's features among those of a saved file."""
    names, p = data.feature_names, data.X.shape[1]
    if width != p:
        raise ValueError(f"{path} has {counted(width, 'feature')}, and the data has {p:,}.")
    if not (saved and names):
        if saved or names:
            unnamed = "the data" if saved else path
            warn(f"Columns are matched by position, as {unnamed} has no names.", DataWarning)
        return list(range(p))
    saved = list(map(canonical, saved))
    if unknown := [name for name in names if name not in saved]:
        raise ValueError(
            f"{path} was learned without {listing(map(repr, unknown))}. Its features are "
            f"{listing(map(repr, saved))}."
        )
    return [saved.index(name) for name in names]


def _adapter_arguments(args: Namespace, sides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the flags that each side takes, and refuse those that none does."""
    of_problems = {option for problem in PROBLEMS for option in _keywords(problem)}
    for option in (*_NOT_WITH_MATCHES, *sorted(of_problems - set(_WITH_MATCHES))):
        value = getattr(args, option, None)
        if value is not None and value is not False and not isinstance(value, Unchosen):
            raise ValueError(f"{flag(option)} does not apply with --matches.")
    defaults = {"n_components": None, "diagonal": False, "solver": "auto"}
    own = {name: getattr(args, name) for name in defaults if getattr(args, name) != defaults[name]}
    if own and "both" not in sides:
        raise ValueError(
            f"{flag(min(own))} needs --side both, as --side queries learns a square map and "
            "leaves the documents as they are."
        )
    shared = {"lam": args.lam, "beta": args.beta}
    return {side: shared | own if side == "both" else shared for side in sides}


def check_freezing(args: Namespace) -> None:
    if args.extra is not None:
        checks.as_number(args.extra, "--extra")
        if not args.freeze:
            raise ValueError("--extra needs --freeze.")


def frozen(task: Task, args: Namespace) -> Task:
    """Solve the task's problem, and return the task on the constraints that matter there."""
    check_restrictable(task.problem)
    own = {"tol": min(args.tol, _LOOSEST_TOLERANCE), "max_iter": None}
    result = solve_quietly(task.problem, "auto", **task.options | own)
    small = restrict(task.problem, result, **{} if args.extra is None else {"extra": args.extra})
    kept, total = (objective_of(each).constraint_count for each in (small, task.problem))
    heading = f"{task.heading}, frozen to {kept:,} of {total:,} constraints"
    return replace(task, learner=small, heading=heading)

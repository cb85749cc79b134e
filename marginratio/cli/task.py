"""From the flags that `solve` and `compare` share to a problem and its options."""

import inspect
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import problems
from ..problems.problem import Problem
from ..problems.support import checks
from ..problems.support.arrays import Floats
from ..solvers.result import Result
from .arguments import PROBLEMS, flag
from .dataset import Dataset, read_labelled
from .report import counted, listing


@dataclass(frozen=True, eq=False)
class Task:
    """A problem, the arguments for `solve`, and the data and scaling behind them."""

    problem: Problem
    options: dict[str, Any]
    data: Dataset
    mean: Floats | None
    scale: Floats | None
    heading: str

    def described(self, result: Result) -> Result:
        """Return the result with what it takes to apply it to another file."""
        names = self.data.feature_names
        return replace(result, feature_names=names, mean=self.mean, scale=self.scale)


def prepare(args: Namespace) -> Task:
    arguments = _builder_arguments(args)
    data = read_labelled(args)
    X, mean, scale = checks.as_features(data.X), None, None
    if args.standardize:
        # A constant column's deviation is rounding noise, which must not be blown up.
        mean, scale = X.mean(axis=0), np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
        X = (X - mean) / scale

    options = {name: getattr(args, name) for name in ("tol", "time_limit", "max_iter", "n_jobs")}
    options["verbose"] = sys.stderr.isatty() if args.verbose is None else args.verbose
    if args.warm_start is not None:
        saved, metric = _load_metric(args.warm_start, data, scale)
        # The multipliers are worth passing on only where the coordinates are the same.
        options["warm_start"] = saved if np.array_equal(metric, saved.metric) else metric
    if args.prior is not None:
        arguments["prior"] = _load_metric(args.prior, data, scale)[1]

    problem = _builder(args.problem)(X, data.y, **arguments)
    heading = f"{args.problem} on {args.data}: {data.summary}" + ", standardized" * args.standardize
    return Task(problem, options, data, mean, scale, heading)


def _builder(problem: str) -> Callable[..., Problem]:
    return getattr(problems, problem.replace("-", "_"))


def _builder_arguments(args: Namespace) -> dict[str, Any]:
    """Return the builder's flags that were given, and refuse those of other builders."""
    accepted = {problem: inspect.signature(_builder(problem)).parameters for problem in PROBLEMS}
    arguments = {}
    for option, value in vars(args).items():
        takers = [problem for problem in PROBLEMS if option in accepted[problem]]
        if takers and value is not None:
            if args.problem not in takers:
                raise ValueError(
                    f"{flag(option)} does not apply to --problem {args.problem}, only to "
                    f"{', '.join(takers)}."
                )
            arguments[option] = value
    return arguments


def _load_metric(path: str, data: Dataset, scale: Floats | None) -> tuple[Result, Floats]:
    """Return a saved result, and the same distance in this problem's column order and units."""
    saved, p = Result.load(path), data.X.shape[1]
    if len(saved.metric) != p:
        raise ValueError(
            f"{path} has {counted(len(saved.metric), 'feature')}, and the data has {p:,}."
        )
    order = list(range(p))
    if saved.feature_names and data.feature_names:
        order = _positions(data.feature_names, saved.feature_names, path)
    ratio = np.ones(p) if scale is None else scale
    if saved.scale is not None:
        ratio = ratio / saved.scale[order]
    return saved, saved.metric[np.ix_(order, order)] * np.outer(ratio, ratio)


def _positions(names: tuple[str, ...], saved: tuple[str, ...], path: str) -> list[int]:
    if unknown := [name for name in names if name not in saved]:
        raise ValueError(
            f"{path} was learned without {listing(map(repr, unknown))}. Its features are "
            f"{listing(map(repr, saved))}."
        )
    return [saved.index(name) for name in names]

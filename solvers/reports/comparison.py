"""Run several solvers on one problem, under one certificate, and show their gaps."""

import math
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ...problems.builders.margin_ratio import margin_ratio
from ...problems.problem import Problem, objective_of
from ...problems.support import checks
from ...problems.support.clock import cpu_seconds, timed_by
from ...problems.support.errors import TooLargeError
from ..backends import AnySolver, Backend, resolve
from ..options import SolveOptions, Solver, checked_options
from ..result import Interrupted, Result, Status
from ..solve import solve_quietly, warn_of_data

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = {
    "status": "{}",
    "objective": "{:.8g}",
    "lower_bound": "{:.8g}",
    "gap": "{:.1e}",
    "iterations": "{:,}",
    "seconds": "{:.3f}",
    "slowdown": "{:,.1f}x",
    "best_gap": "{:.1e}",
    "inner": "{:.3f}",
    "scan": "{:.3f}",
}
# Callers may count on the places of the columns up to the message.
_COLUMNS = [*list(_FORMATS)[:7], "message", *list(_FORMATS)[7:]]
_RUN_COLUMNS = ["solver", "repeat", "status", "iterations", "seconds"]
_PHASES = {"inner": "solve", "scan": "scan"}

# A gap of 0 has no place on a logarithmic axis.
_SMALLEST_GAP = 1e-12


class Failure(str):
    """The traceback of an exception in a caller's solver."""


Outcome = Result | Failure | str  # Plain text is the reason for a refusal.
Run = tuple[str, int, float]  # One repeat's status, iterations and seconds


class Comparison(Mapping[str, Result]):
    """The results of `compare`, by label. It prints as a table.

    Attributes
    ----------
    refusals : dict
        Why a solver did not take the problem, by label. These are rows of the table, but not
        keys of the mapping.
    errors : dict
        The traceback of each of the caller's solvers that raised an exception, likewise.
    """

    def __init__(
        self, outcomes: Mapping[str, Outcome], runs: Mapping[str, list[Run]] | None = None
    ):
        self._labels, self._runs = list(outcomes), dict(runs or {})
        self._results = {k: value for k, value in outcomes.items() if isinstance(value, Result)}
        self.refusals = {k: value for k, value in outcomes.items() if type(value) is str}
        self.errors = {k: str(value) for k, value in outcomes.items() if type(value) is Failure}

    def __getitem__(self, label: str) -> Result:
        if label in self.refusals:
            raise KeyError(f"{label} refused the problem: {self.refusals[label]}")
        if label in self.errors:
            raise KeyError(f"{label} failed: {self.errors[label].splitlines()[-1]}")
        return self._results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def to_frame(self, *, repeats: bool = False) -> "pd.DataFrame":
        """Return the table, with one row per label.

        Parameters
        ----------
        repeats : bool, default False
            Give a row for each run, by solver and repeat, with its status, iterations and seconds.

        Returns
        -------
        pandas.DataFrame
            Columns: status, objective, lower_bound, gap, iterations, seconds, slowdown, message,
            best_gap, inner and scan. Only solvers that ended `optimal` have a slowdown, against
            the fastest of them. best_gap is the gap to the best bound that any solver found.
            inner and scan are the seconds in the solver itself, and in passes over all constraints.
        """
        import pandas as pd

        if checks.as_flag(repeats, "repeats"):
            runs = {label: self._runs.get(label, [_run_of(self[label])]) for label in self}
            rows = [(label, k, *run) for label in runs for k, run in enumerate(runs[label])]
            return pd.DataFrame(rows, columns=_RUN_COLUMNS).set_index(_RUN_COLUMNS[:2])
        index = pd.Index(self._labels, name="solver")
        return pd.DataFrame(table_rows(self).values(), index=index, columns=_COLUMNS)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each solver's certified gap against time. It needs the extra `plot`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        return plot_gaps(self, ax)

    def __repr__(self) -> str:
        table = [["solver", *(name.replace("_", " ") for name in _FORMATS)]]
        for label, row in table_rows(self).items():
            cells = (form.format(row[k]) if k in row else "" for k, form in _FORMATS.items())
            table.append([label, *cells])
        notes = [f"{label}: {text}" for label, text in (self.refusals | self.errors).items()]
        return "\n".join([aligned(table, words=2), *notes])


def _run_of(result: Result) -> Run:
    return str(result.status), result.iterations, result.timings["total"]


def table_rows(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """Return each solver's cells, by label and column."""
    results = comparison.values()
    times = [result.timings["total"] for result in results if result.status == Status.OPTIMAL]
    bound = max((result.lower_bound for result in results), default=0.0)
    rows: dict[str, dict[str, Any]] = {label: {} for label in comparison._labels}
    for status, texts in (("refused", comparison.refusals), ("error", comparison.errors)):
        rows |= {label: {"status": status, "message": text} for label, text in texts.items()}
    for label, result in comparison.items():
        row = rows[label] = {k: getattr(result, k) for k in _COLUMNS if hasattr(result, k)}
        timings = result.timings
        row |= {"status": str(result.status), "seconds": timings["total"]}
        row |= {name: timings[phase] for name, phase in _PHASES.items() if phase in timings}
        excess = max(result.objective - bound, 0.0) if result.gap else 0.0
        row["best_gap"] = excess / result.objective if 0 < excess < math.inf else excess
        # A solver that gave up early must not look fast.
        if result.status == Status.OPTIMAL:
            row["slowdown"] = row["seconds"] / min(times)
    return rows


def aligned(table: Sequence[Sequence[str]], *, words: int) -> str:
    """Return a table as text, with the first `words` columns to the left and the rest right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligns = [str.ljust] * words + [str.rjust] * (len(widths) - words)
    lines = (
        "  ".join(pad(cell, size) for pad, cell, size in zip(aligns, line, widths, strict=True))
        for line in table
    )
    return "\n".join(map(str.rstrip, lines))


def compare(
    problem: Problem,
    solvers: Iterable[AnySolver] | Mapping[str, AnySolver],
    *,
    repeats: int = 1,
    cpu_time: bool = False,
    **options: Unpack[SolveOptions],
) -> Comparison:
    """Time several solvers to the same certified tolerance, after warming each one up.

    Parameters
    ----------
    problem : Problem
    solvers : list, or dict of label to solver
        Names or objects, as for `solve`.
    repeats : int, default 1
        Each solver runs this often, and its fastest run is kept, an `optimal` one if it has any.
        `to_frame(repeats=True)` has the times of all.
    cpu_time : bool, default False
        Count every time and limit in CPU seconds, which other programs disturb far less. They
        include all of this process's threads, and any program that a solver runs and waits for.
    **options
        As for `solve`. A solver that falls short gives no warning: its status is in the table.

    Returns
    -------
    Comparison
        A mapping of label to `Result`. A refusal is a row of its table, and so is an exception in
        one of the caller's solvers.

    Raises
    ------
    Interrupted
        On Ctrl-C during a solve; its `result` is that solver's best so far.
    """
    objective_of(problem)
    repeats = checks.as_count(repeats, "repeats")
    # A wrong option is the caller's error, and must not pass for a refusal.
    checked_options(problem.X.shape[1], **options)
    if checks.as_flag(cpu_time, "cpu_time") and options.get("executor") is not None:
        raise ValueError("cpu_time cannot count the work of an executor's workers.")
    outcomes, runs = {}, {}
    with timed_by(cpu_seconds) if cpu_time else nullcontext():
        for label, solver in labelled_solvers(solvers).items():
            outcomes[label], runs[label] = _outcome(problem, solver, repeats, options)
    comparison = Comparison(outcomes, runs)
    if comparison:
        warn_of_data(problem, min(comparison.values(), key=lambda result: result.gap))
    return comparison


def _outcome(
    problem: Problem, solver: Backend | Solver, repeats: int, options: SolveOptions
) -> tuple[Outcome, list[Run]]:
    try:
        _warm_up(solver, problem.diagonal)
        runs = [solve_quietly(problem, solver, **options) for _ in range(repeats)]
    except Exception as error:
        # A built-in solver refuses with a ValueError, which in a caller's is usually a bug.
        if isinstance(error, ValueError if isinstance(solver, Backend) else TooLargeError):
            return str(error), []
        if isinstance(solver, Backend):
            raise
        return Failure(traceback.format_exc().rstrip()), []
    best = min(runs, key=lambda run: (run.status != Status.OPTIMAL, run.timings["total"]))
    return best, list(map(_run_of, runs))


def labelled_solvers(
    solvers: Iterable[AnySolver] | Mapping[str, AnySolver],
) -> dict[str, Backend | Solver]:
    if isinstance(solvers, Mapping):
        labelled = {str(label): resolve(solver) for label, solver in solvers.items()}
    else:
        labelled = {}
        for solver in map(resolve, [solvers] if isinstance(solvers, str) else solvers):
            namesakes = sum(other.name == solver.name for other in labelled.values())
            labelled[f"{solver.name} ({namesakes + 1})" if namesakes else solver.name] = solver
    if not labelled:
        raise ValueError("solvers is empty.")
    return labelled


def _warm_up(solver: Backend | Solver, diagonal: bool) -> None:
    """Pay for a built-in solver's imports and first calls on a toy problem."""
    if isinstance(solver, Backend):
        points = [[0, 0], [1, 0], [0, 1], [3, 2], [2, 3], [1, 1]]
        toy = margin_ratio(points, [0, 0, 0, 1, 1, 1], diagonal=diagonal)
        try:
            solve_quietly(toy, solver, max_iter=200)
        except Interrupted:
            raise KeyboardInterrupt from None  # The toy's result is not the caller's.


def require_matplotlib() -> None:
    """Say how to install matplotlib, if it is missing."""
    try:
        import_module("matplotlib")
    except ImportError:
        raise ImportError(
            "Plots need matplotlib, which the extra `plot` installs: pip install matplotlib"
        ) from None


def new_figure(**settings: Any) -> "Figure":
    """Return a pyplot figure."""
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained", **settings)


def literal_legend(
    ax: "Axes", handles: Iterable["Artist"], labels: Iterable[str], **settings: Any
) -> None:
    """Add a legend that shows labels as typed, also with `$` or a leading `_`."""
    handles = list(handles)
    legend = ax.legend(handles, [""] * len(handles), **settings)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def plot_gaps(results: Mapping[str, Result], ax: "Axes | None" = None) -> "Axes":
    """Draw one line per result, on logarithmic axes, with a marker at each certificate."""
    ax = ax or new_figure().subplots()
    lines = []
    for result in results.values():
        times, gaps = result.history["time"], result.history["gap"]
        if not len(times):  # It stopped before its first round ended.
            times, gaps = np.array([result.timings["total"]]), np.array([result.gap])
        lines += ax.plot(times, np.maximum(gaps, _SMALLEST_GAP), "o-", markersize=4)
    ax.set(xlabel="seconds", ylabel="certified relative gap", xscale="log", yscale="log")
    # Whole decades have short labels, where a narrow range gets long ones that collide.
    left, right = np.log10(ax.get_xlim())
    ax.set_xlim(10 ** np.floor(left), 10 ** np.ceil(right))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.grid(alpha=0.3)
    if lines:
        literal_legend(ax, lines, map(str, results))
    return ax

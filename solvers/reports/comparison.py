"""Run several solvers on one problem, under one certificate."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...problems.builders.margin_ratio import margin_ratio
from ...problems.problem import Problem, objective_of
from ...problems.support import checks
from ..backends import AnySolver, Backend, resolve
from ..monitor.candidates import Solver
from ..options import checked_options
from ..result import Interrupted, Result, Status
from ..solve import solve_quietly, warn_of_data

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FORMATS = {
    "status": "{}",
    "objective": "{:.8g}",
    "lower_bound": "{:.8g}",
    "gap": "{:.1e}",
    "iterations": "{:,}",
    "seconds": "{:.3f}",
    "slowdown": "{:,.1f}x",
}


class Comparison(Mapping[str, Result]):
    """The results of `compare`, by label. It prints as a table.

    Attributes
    ----------
    refusals : dict
        Why a solver did not take the problem, by label. These are rows of the table, but not
        keys of the mapping.
    """

    def __init__(self, outcomes: dict[str, Result | str]):
        self._labels = list(outcomes)
        self._results = {k: value for k, value in outcomes.items() if isinstance(value, Result)}
        self.refusals = {k: value for k, value in outcomes.items() if isinstance(value, str)}

    def __getitem__(self, label: str) -> Result:
        if label in self.refusals:
            raise KeyError(f"{label} refused the problem: {self.refusals[label]}")
        return self._results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def to_frame(self) -> "pd.DataFrame":
        """Return the table, with one row per label.

        Returns
        -------
        pandas.DataFrame
            Columns: status, objective, lower_bound, gap, iterations, seconds, slowdown and
            message. Only solvers that ended `optimal` have a slowdown, against the fastest of them.
        """
        import pandas as pd

        index = pd.Index(self._labels, name="solver")
        return pd.DataFrame(self._rows(), index=index, columns=[*_FORMATS, "message"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each solver's certified gap against time. It needs the extra `plot`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from .gap_plot import plot_gaps

        return plot_gaps(self, ax)

    def __repr__(self) -> str:
        table = [["solver", *(name.replace("_", " ") for name in _FORMATS)]]
        for label, row in zip(self._labels, self._rows(), strict=True):
            cells = (form.format(row[k]) if k in row else "" for k, form in _FORMATS.items())
            table.append([label, *cells])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        aligns = [str.ljust] * 2 + [str.rjust] * (len(widths) - 2)
        lines = [
            "  ".join(pad(cell, size) for pad, cell, size in zip(aligns, line, widths, strict=True))
            for line in table
        ]
        notes = [f"{label}: {reason}" for label, reason in self.refusals.items()]
        return "\n".join([*map(str.rstrip, lines), *notes])

    def _rows(self) -> list[dict[str, Any]]:
        times = [r.timings["total"] for r in self.values() if r.status == Status.OPTIMAL]
        rows = []
        for label in self._labels:
            if label in self.refusals:
                rows.append({"status": "refused", "message": self.refusals[label]})
                continue
            result = self[label]
            row = {k: getattr(result, k) for k in (*_FORMATS, "message") if hasattr(result, k)}
            row |= {"status": str(result.status), "seconds": result.timings["total"]}
            # A solver that gave up early must not look fast.
            if result.status == Status.OPTIMAL:
                row["slowdown"] = row["seconds"] / min(times)
            rows.append(row)
        return rows


def compare(
    problem: Problem,
    solvers: Iterable[AnySolver] | Mapping[str, AnySolver],
    *,
    repeats: int = 1,
    **options: Any,
) -> Comparison:
    """Time several solvers to the same certified tolerance, after warming each one up.

    Parameters
    ----------
    problem : Problem
    solvers : list, or dict of label to solver
        Names or objects, as for `solve`.
    repeats : int, default 1
        Each solver runs this often, and its fastest run is kept, an `optimal` one if it has any.
    **options
        As for `solve`. A solver that falls short gives no warning: its status is in the table.

    Returns
    -------
    Comparison
        A mapping of label to `Result`. A solver that refuses the problem is a row of its table.

    Raises
    ------
    Interrupted
        On Ctrl-C during a solve; its `result` is that solver's best so far.
    """
    objective_of(problem)
    repeats = checks.as_count(repeats, "repeats")
    # A wrong option is the caller's error, and must not pass for a refusal.
    checked_options(problem.X.shape[1], **options)
    outcomes: dict[str, Result | str] = {}
    for label, solver in _labelled(solvers).items():
        try:
            _warm_up(solver, problem.diagonal)
            runs = [solve_quietly(problem, solver, **options) for _ in range(repeats)]
            outcomes[label] = min(
                runs, key=lambda run: (run.status != Status.OPTIMAL, run.timings["total"])
            )
        except ValueError as refusal:
            outcomes[label] = str(refusal)
    comparison = Comparison(outcomes)
    if comparison:
        warn_of_data(problem, min(comparison.values(), key=lambda result: result.gap))
    return comparison


def _labelled(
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

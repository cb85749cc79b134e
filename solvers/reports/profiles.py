"""Compare solvers over many problems, by the performance profiles of Dolan and Moré (2002)."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Unpack

import numpy as np

from ...problems.problem import Problem, objective_of
from ...problems.support import checks
from ...problems.support.arrays import Floats
from ..backends import AnySolver
from ..options import DEFAULT_TOLERANCE, SolveOptions, checked_options
from ..result import Status
from .comparison import (
    Comparison,
    aligned,
    compare,
    labelled_solvers,
    literal_legend,
    new_figure,
    table_rows,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_DASHES = ("-", "--", "-.", ":")  # Profiles often overlap, and papers are printed in grey.
_AXES = {
    "seconds": "time, as a multiple of the fastest",
    "iterations": "iterations, as a multiple of the fewest",
}

Costs = Mapping[str, Iterable[float]]  # By solver, then by problem; infinite if it is unsolved


class Profile(Mapping[str, Comparison]):
    """The results of `profile`: a `Comparison` for each problem, by name. It prints as a summary.

    A solver has solved a problem if it ended `optimal`. One that gave no bound has also solved it
    if its objective is within the tolerance of the best bound that any solver found.
    """

    def __init__(self, comparisons: Mapping[str, Comparison], tol: float):
        self._comparisons, self._tol = dict(comparisons), tol

    def __getitem__(self, name: str) -> Comparison:
        return self._comparisons[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._comparisons)

    def __len__(self) -> int:
        return len(self._comparisons)

    def to_frame(self, *, repeats: bool = False) -> "pd.DataFrame":
        """Return the comparisons' tables as one, indexed by problem and solver.

        Parameters
        ----------
        repeats : bool, default False
            Give a row for each run, as `Comparison.to_frame` does, and no ratio.

        Returns
        -------
        pandas.DataFrame
            Their columns, and ratio: the time over that of the fastest solver that solved the
            problem, or infinity if this one did not.
        """
        import pandas as pd

        tables = {name: each.to_frame(repeats=repeats) for name, each in self.items()}
        frame = pd.concat(tables, names=["problem"])
        if not repeats:
            frame["ratio"] = np.column_stack(list(ratios(self._costs()).values())).ravel()
        return frame

    def plot(self, ax: "Axes | None" = None, *, cost: str = "seconds") -> "Axes":
        """Draw the share of problems that each solver solves within each multiple of the best cost.

        It needs the extra `plot`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        cost : {"seconds", "iterations"}, default "seconds"
            A solve with no iterations counts as one.

        Returns
        -------
        matplotlib.axes.Axes
        """
        checks.check_choice(cost, "cost", _AXES)
        return plot_profile(self._costs(cost), ax, cost)

    def __repr__(self) -> str:
        table = [["solver", "solved", "fastest", "slowdown"]]
        for label, each in ratios(self._costs()).items():
            solved = each[np.isfinite(each)]
            mean = f"{np.exp(np.log(solved).mean()):,.1f}x" if len(solved) else ""
            table.append([label, f"{len(solved)} of {len(each)}", str((each == 1).sum()), mean])
        notes = [
            f"{name}, {label}: {text}"
            for name, comparison in self.items()
            for label, text in (comparison.refusals | comparison.errors).items()
        ]
        return "\n".join([aligned(table, words=1), *notes])

    def _costs(self, cost: str = "seconds") -> dict[str, list[float]]:
        costs: dict[str, list[float]] = {}
        least = 1 if cost == "iterations" else 0
        for comparison in self.values():
            for label, row in table_rows(comparison).items():
                unproven = label in comparison and row["lower_bound"] == 0
                solved = row["status"] == Status.OPTIMAL or (
                    unproven and row["best_gap"] <= self._tol
                )
                costs.setdefault(label, []).append(max(row[cost], least) if solved else math.inf)
        return costs


def profile(
    problems: Mapping[str, Problem],
    solvers: Iterable[AnySolver] | Mapping[str, AnySolver],
    *,
    repeats: int = 1,
    cpu_time: bool = False,
    **options: Unpack[SolveOptions],
) -> Profile:
    """Run `compare` on each of several problems.

    Parameters
    ----------
    problems : dict of name to Problem
    solvers : list, or dict of label to solver
    repeats : int, default 1
    cpu_time : bool, default False
    **options
        As for `compare`. Limits apply to each solve.

    Returns
    -------
    Profile
        A mapping of name to `Comparison`, with `to_frame()` and a Dolan-Moré `plot()`.
    """
    if not isinstance(problems, Mapping):
        raise TypeError(f"problems must map names to problems, not be a {type(problems).__name__}.")
    if not problems:
        raise ValueError("problems is empty.")
    for problem in problems.values():  # A mistake in the last must not cost the others' solves.
        checked_options(objective_of(problem).X.shape[1], **options)
    labelled = labelled_solvers(solvers)
    comparisons = {
        name: compare(problem, labelled, repeats=repeats, cpu_time=cpu_time, **options)
        for name, problem in problems.items()
    }
    return Profile(comparisons, options.get("tol", DEFAULT_TOLERANCE))


def ratios(costs: Costs) -> dict[str, Floats]:
    """Return each cost over the best on its problem."""
    table = np.array([list(each) for each in costs.values()], float)
    best = table.min(axis=0)
    return dict(zip(costs, table / np.where(np.isfinite(best), best, 1.0), strict=True))


def plot_profile(costs: Costs, ax: "Axes | None" = None, cost: str = "seconds") -> "Axes":
    """Draw one staircase for each solver. It ends at the share of the problems that it solved."""
    ax, lines, by_solver = ax or new_figure().subplots(), [], ratios(costs)
    worst = max(each[np.isfinite(each)].max(initial=1.0) for each in by_solver.values())
    end = 10 ** math.ceil(math.log10(1.5 * worst))
    for k, each in enumerate(by_solver.values()):
        steps = np.unique([1.0, *each[np.isfinite(each)], end])
        shares = (each <= steps[:, None]).mean(axis=1)
        lines += ax.step(steps, shares, where="post", linestyle=_DASHES[k % len(_DASHES)])
    ax.set(xlabel=_AXES[cost], ylabel="share of problems solved")
    ax.set(xscale="log", xlim=(1, end), ylim=(-0.02, 1.02))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.grid(alpha=0.3)
    literal_legend(ax, lines, by_solver, loc="best")
    return ax

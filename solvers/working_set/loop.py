"""The working-set loop: scan, choose rows, solve the small problem, certify, repeat."""

from collections.abc import Callable

import numpy as np

from ...problems.rows import ImplicitRows
from ...problems.support.arrays import Floats
from ...problems.support.cluster import Cluster
from ...problems.support.memory import require_memory
from ...problems.support.psd import blend
from ...problems.survey import Survey, survey
from ..certificate.bound import lower_bound
from ..certificate.certify import dual_bound
from ..dual import Dual
from ..linalg.normal_matrix import variable_count
from ..monitor.monitor import Ledger, Stop
from ..presolve.presolved import Frame, presolve
from ..result import Result, Status
from .assembly import WorkingSet
from .block import Point
from .constants import dual_of_constants
from .start import starting_point
from .subproblem import InnerSolver, Iterate
from .trust_region import Pace

# Picks an inner solver from the frame, the tolerance, the gap, and whether the loop struggles.
Route = Callable[[Frame, float, float, bool], InnerSolver]

_BYTES_PER_ROW = 600


def run_loop(route: Route, ledger: Ledger, *, working_set: bool = True) -> None:
    """Solve the ledger's problem; without a working set, every row is listed from the start."""
    with ledger.timing("setup"):
        frame = presolve(ledger.problem)
    if (client := ledger.options.executor) is not None:
        row_sets = (term.rows for term in frame.problem._losses.values())
        implicit = [rows for rows in row_sets if isinstance(rows, ImplicitRows)]
        ledger.workers.cluster = Cluster(client, frame.X, implicit)
    Loop(frame, route, ledger, working_set).run()


class Loop:
    """The state of one solve: the current point, and the rows that are worth keeping."""

    def __init__(self, frame: Frame, route: Route, ledger: Ledger, working_set: bool):
        self.frame, self.route, self.ledger, self.working_set = frame, route, ledger, working_set
        self.inner = route(frame, ledger.options.tol, 1.0, False)
        self.struggled = False
        rows = sum(len(term.rows) for term in frame.problem._losses.values())
        self.trivial = frame.size == 0 or rows == 0
        self._require_memory(0 if working_set else rows)
        with ledger.timing("setup"):
            factor, self.kept, distance = starting_point(frame, ledger)
        may_thin = working_set and distance == 1 and not self.trivial and ledger.allowance(1) > 0
        self.pace = Pace(frame, ledger.options.tol, distance, may_thin=may_thin)
        self.point = self._visit(factor)

    def run(self) -> None:
        """Run rounds until the ledger is solved, or stops them."""
        ledger = self.ledger
        self._offer_known_bound()
        if ledger.solved or self.trivial or not ledger.allowance(1):
            ledger.end_round(0)
        while not ledger.solved:
            if self.trivial or self.pace.exhausted:
                raise Stop(Status.INACCURATE, self._why_stuck())
            ledger.end_round(self._round())

    def _round(self) -> int:
        """Solve one small problem and look at where it leads; return its number of rows."""
        ledger, pace = self.ledger, self.pace
        gap = ledger.certificate.gap if self.working_set else 0.0
        cutoff = min(found.cutoff for found in self.point.surveys.values())
        damping, accuracy = pace.plan(gap, cutoff, self.inner)
        with ledger.timing("setup"):
            chosen = WorkingSet(self.frame, self.point, self.kept, damping)
            self._require_memory(len(chosen), len(chosen.small.point_budgets))
        with ledger.timing("solve"):
            found = self._minimise(chosen, accuracy)
            found, predicted, step = chosen.small.assess(chosen.start, found, accuracy)
        with ledger.timing("certify"):
            sums, dual = chosen.accept(found)
            if self.point.stride == 1:
                ledger.offer_bound(lower_bound(self.frame, sums), dual)
        if not ledger.solved:
            pace.stepped(step, predicted, hurried=ledger.is_short_of_time(pace.stride))
            self._move(chosen, chosen.factor(found), predicted)
        return len(chosen)

    def _minimise(self, chosen: WorkingSet, accuracy: float) -> Iterate:
        if len(chosen) == 0:
            return chosen.small.without_rows()
        found = self.inner.minimise(chosen.small, chosen.start, accuracy, self.ledger)
        if not all(np.isfinite(part).all() for part in found):
            raise np.linalg.LinAlgError("the inner solver's iterate is not finite")
        return found

    def _move(self, chosen: WorkingSet, factor: Floats, predicted: float) -> None:
        """Scan the small problem's solution, and go there, or part of the way if it is worse."""
        ledger, pace, blocks = self.ledger, self.pace, chosen.blocks
        self.struggled |= pace.struggling
        self.inner = self.route(
            self.frame, ledger.options.tol, ledger.certificate.gap, self.struggled
        )
        for place, block in blocks.items():
            violated = int(np.count_nonzero(block.at_cap))
            pace.quota.rebalance(place, len(block.at_cap) - violated, violated)
        new, share = self._visit(factor), 1.0
        if ledger.solved:
            return
        actual = (self.point.objective - new.objective) / chosen.scale
        if new.stride == self.point.stride:
            missed = sum(block.missed(new) for block in blocks.values())
            share = pace.review(predicted, actual, missed / chosen.scale, self.inner)
        else:
            pace.review_thinning(predicted - actual)
        self.kept = {
            place: block.worth_keeping(new if share < 1 else None, everything=pace.struggling)
            for place, block in blocks.items()
        }
        if share < 1 and ledger.allowance(1):
            new = self._visit(blend(self.point.factor, factor, share, self.frame.problem.diagonal))
        self.point = new
        pace.note(ledger.certificate)

    def _visit(self, factor: Floats) -> Point:
        """Scan every term at a factor. Unless the scan is thinned, that is its true objective."""
        frame, ledger, stride = self.frame, self.ledger, self.pace.stride
        with ledger.timing("scan"):
            at, surveys = frame.embed(factor), {}
            for place, term in frame.problem._losses.items():
                found = survey(term, at, self.pace.sampling(place, self.inner), ledger.workers)
                if not self.working_set:
                    found = Survey(
                        found.loss, np.arange(len(term.rows)), found.violated, found.level
                    )
                surveys[place] = found
            whole = frame.lift(at)
            objective = frame.problem._regulariser(whole) + sum(s.loss for s in surveys.values())
        if not np.isfinite(objective):
            raise np.linalg.LinAlgError("the objective overflowed")
        if stride == 1:
            ledger.offer_metric(objective, whole)
        return Point(factor, at, objective, surveys, stride)

    def _offer_known_bound(self) -> None:
        """Offer a bound that needs no solve: that of no multipliers, or of the warm start's."""
        ledger, warm = self.ledger, self.ledger.options.warm_start
        dual = Dual((None,) * len(ledger.problem.terms))
        # The warm start's dual costs a scan, which would be wasted if the weights have changed.
        if (
            isinstance(warm, Result)
            and warm.fingerprint == ledger.fingerprint
            and abs(self.point.objective - warm.objective) <= 1e-6 * warm.objective
        ):
            dual = warm.dual
        elif self.frame.size == 0:
            dual = dual_of_constants(self.frame, self.point)
        elif not self.trivial:
            return
        with ledger.timing("certify"):
            ledger.offer_bound(dual_bound(self.frame, dual, ledger.workers), dual)

    def _why_stuck(self) -> str:
        if self.frame.doubt >= self.ledger.options.tol / 10 and self.frame.doubt > 1e-12:
            return "nearly dependent columns or extreme outliers put more beyond float64's reach"
        return "it has stopped falling"

    def _require_memory(self, rows: int, slacks: int = 0) -> None:
        size = self.frame.size
        variables = variable_count(size, self.frame.problem.diagonal) + slacks
        what = f'"{self.ledger.solver}", on {size} features ({variables:,} variables),'
        advice = 'Use "auto", diagonal=True or fewer features.'
        if not self.working_set:
            what, advice = f"{what} with all {rows:,} rows,", "Use the working set."
        require_memory(
            self.inner.memory(size, variables, rows) + _BYTES_PER_ROW * rows, what, advice
        )

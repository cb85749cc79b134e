"""The working-set loop: scan, choose constraints, solve the small problem, certify, repeat."""

from collections.abc import Callable

import numpy as np

from ...problems.scan.hinge import ScanResult
from ...problems.support.arrays import Floats
from ...problems.support.axes import stored
from ...problems.support.cluster import Cluster
from ...problems.support.memory import require_memory
from ...problems.support.psd import blend
from ..certificate.bound import lower_bound
from ..certificate.certify import dual_bound
from ..dual import Dual, Multipliers
from ..linalg.normal_matrix import variable_count
from ..monitor.monitor import Monitor, Stop
from ..presolve.presolved import Presolved, presolve
from ..result import Result, Status
from .assembly import WorkingSet
from .block import Visit
from .start import starting_point
from .subproblem import InnerSolver, Iterate
from .trust_region import TrustRegion

# Picks an inner solver from the problem, the tolerance, the gap, and whether the loop struggles.
Route = Callable[[Presolved, float, float, bool], InnerSolver]

_BYTES_PER_CONSTRAINT = 600


def run_loop(route: Route, monitor: Monitor, *, working_set: bool = True) -> None:
    """Solve the monitor's problem; without a working set, every constraint is listed."""
    with monitor.timing("setup"):
        presolved = presolve(monitor.problem)
    if (client := monitor.options.executor) is not None:
        implicit = (term.rows for term in presolved.losses.values() if term.rows.implicit)
        monitor.workers.cluster = Cluster(client, presolved.X, implicit)
    Loop(presolved, route, monitor, working_set).run()


class Loop:
    """The state of one solve: the current point, and the constraints that are worth keeping."""

    def __init__(self, presolved: Presolved, route: Route, monitor: Monitor, working_set: bool):
        self.presolved, self.route, self.monitor = presolved, route, monitor
        self.working_set, self.struggled = working_set, False
        self.inner = route(presolved, monitor.options.tol, 1.0, False)
        monitor.method = self.inner.name
        constraints = presolved.objective.constraint_count
        self.trivial = presolved.size == 0 or constraints == 0
        self._require_memory(0 if working_set else constraints)
        with monitor.timing("setup"):
            factor, self.kept, distance = starting_point(presolved, monitor)
        may_thin = working_set and distance == 1 and not self.trivial and monitor.allowance(1) > 0
        self.region = TrustRegion(presolved, monitor.options.tol, distance, may_thin=may_thin)
        self.point = self._visit(factor)

    def run(self) -> None:
        """Run rounds until the monitor is solved, or stops them."""
        monitor = self.monitor
        self._offer_known_bound()
        if monitor.solved or self.trivial or not monitor.allowance(1):
            monitor.end_round(0)
        while not monitor.solved:
            if self.trivial or self.region.exhausted:
                raise Stop(Status.INACCURATE, self._why_stuck())
            monitor.end_round(self._round())

    def _round(self) -> int:
        """Solve one small problem and look at where it leads; return its number of constraints."""
        monitor, region = self.monitor, self.region
        gap = monitor.certificate.gap if self.working_set else 0.0
        cutoff = min(found.cutoff for found in self.point.scans.values())
        proximal_weight, accuracy = region.plan(gap, cutoff, self.inner)
        with monitor.timing("setup"):
            chosen = WorkingSet(self.presolved, self.point, self.kept, proximal_weight)
            self._require_memory(len(chosen), len(chosen.small.point_slacks.budgets))
        with monitor.timing("solve"):
            found = self._minimise(chosen, accuracy)
            found, predicted, step = chosen.small.assess(chosen.start, found, accuracy)
        with monitor.timing("certify"):
            sums, dual = chosen.accept(found)
            if self.point.stride == 1:
                monitor.offer_bound(lower_bound(self.presolved, sums), dual)
        if not monitor.solved:
            region.stepped(step, predicted, hurried=monitor.is_short_of_time(region.stride))
            self._move(chosen, chosen.factor(found), predicted)
        return len(chosen)

    def _minimise(self, chosen: WorkingSet, accuracy: float) -> Iterate:
        if len(chosen) == 0:
            return chosen.small.unconstrained()
        self.monitor.method = self.inner.name
        if self.monitor.options.trace and not self.working_set:
            self.monitor.observer = chosen.interval
        found = self.inner.minimise(chosen.small, chosen.start, accuracy, self.monitor)
        if not all(np.isfinite(stored(part)).all() for part in found):
            raise np.linalg.LinAlgError("the inner solver's iterate is not finite")
        return found

    def _move(self, chosen: WorkingSet, factor: Floats, predicted: float) -> None:
        """Scan the small problem's solution, and go there, or part of the way if it is worse."""
        monitor, region, blocks = self.monitor, self.region, chosen.blocks
        self.struggled |= region.struggling
        gap = monitor.certificate.gap
        self.inner = self.route(self.presolved, monitor.options.tol, gap, self.struggled)
        for place, block in blocks.items():
            violated = int(np.count_nonzero(block.at_bound))
            region.budget.rebalance(place, len(block.at_bound) - violated, violated)
        new, share = self._visit(factor), 1.0
        if monitor.solved:
            return
        actual = (self.point.objective - new.objective) / chosen.scale
        if new.stride == self.point.stride:
            missed = sum(block.missed(new) for block in blocks.values())
            share = region.review(predicted, actual, missed / chosen.scale, self.inner)
        else:
            region.review_thinning(predicted - actual)
        self.kept = {
            place: block.worth_keeping(new if share < 1 else None, everything=region.struggling)
            for place, block in blocks.items()
        }
        if share < 1 and monitor.allowance(1):
            new = self._visit(blend(self.point.factor, factor, share, self.presolved.diagonal))
        self.point = new
        region.note(monitor.certificate)

    def _visit(self, factor: Floats) -> Visit:
        """Scan every term at a factor. Unless the scan is thinned, that is its true objective."""
        presolved, monitor, stride = self.presolved, self.monitor, self.region.stride
        with monitor.timing("scan"):
            at, scans = presolved.embed(factor), {}
            for place, term in presolved.losses.items():
                found = term.scan(at, self.region.sampling(place, self.inner), monitor.workers)
                if not self.working_set:
                    found = ScanResult(found.loss, np.arange(len(term.rows)), *found[2:4])
                scans[place] = found
            whole = presolved.lift(at)
            objective = presolved.objective.regularisation.value(whole)
            objective += sum(found.loss for found in scans.values())
        if not np.isfinite(objective):
            raise np.linalg.LinAlgError("the objective overflowed")
        if stride == 1:
            monitor.offer_metric(objective, whole)
        return Visit(factor, at, objective, scans, stride)

    def _offer_known_bound(self) -> None:
        """Offer a bound that needs no solve: that of no multipliers, or of the warm start's."""
        monitor, warm = self.monitor, self.monitor.options.warm_start
        entries: list[Multipliers | None] = [None] * len(monitor.problem.terms)
        # The warm start's dual costs a scan, which would be wasted if the weights have changed.
        if (
            isinstance(warm, Result)
            and warm.fingerprint == monitor.fingerprint
            and abs(self.point.objective - warm.objective) <= 1e-6 * warm.objective
        ):
            dual = warm.dual
        elif self.trivial:  # Any residuals are constants, so a subgradient is optimal.
            for place, term in self.presolved.losses.items():
                entries[place] = Multipliers(
                    *term.subgradient(self.point.at, self.point.scans[place])
                )
            dual = Dual(tuple(entries), np.zeros((0, monitor.problem.X.shape[1])))
        else:
            return
        with monitor.timing("certify"):
            monitor.offer_bound(dual_bound(self.presolved, dual, monitor.workers), dual)

    def _why_stuck(self) -> str:
        if self.presolved.rounding_bound >= max(self.monitor.options.tol / 10, 1e-12):
            return "nearly dependent columns or extreme outliers put more beyond float64's reach"
        return "it has stopped falling"

    def _require_memory(self, constraints: int, slacks: int = 0) -> None:
        size = self.presolved.size
        variables = variable_count(size, self.presolved.diagonal) + slacks
        what = f'"{self.monitor.solver}", on {size} features ({variables:,} variables),'
        advice = 'Use "auto", diagonal=True or fewer features.'
        if not self.working_set:
            what, advice = f"{what} with all {constraints:,} constraints,", "Use the working set."
        needed = self.inner.memory(size, variables, constraints)
        require_memory(needed + _BYTES_PER_CONSTRAINT * constraints, what, advice)

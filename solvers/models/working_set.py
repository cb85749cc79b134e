"""The model of losses with kinks: a few listed constraints, a linear term and a proximal one."""

from collections.abc import Callable

import numpy as np

from ...problems.scan.hinge import ScanResult
from ...problems.scan.sampling import Sampling, measure
from ...problems.support.clock import clock
from ...problems.support.diagonal import Matrix, stored
from ...problems.support.memory import require_memory
from ...problems.support.psd import blend
from ..certificate.certify import dual_bound
from ..driver.interval import MetricInterval
from ..driver.loop import DRIVER, Model, Scan, Step
from ..driver.monitor import Monitor
from ..dual import Dual, Multipliers
from ..linalg.normal_matrix import variable_count
from ..presolve.presolved import Presolved
from ..result import Result
from .assembly import Assembly
from .choice import Linearisation
from .control import RowBudget, TrustRegion
from .settings import THINNING
from .start import WarmStart, starting_point
from .subproblem import InnerSolver, Iterate, Subproblem

Route = Callable[["WorkingSet"], InnerSolver]  # Picks the inner solver for the next round

_BYTES_PER_CONSTRAINT = 600
_DUAL_MARGIN = 0.3  # A stalled solve spends this share of `tol` on a strictly feasible dual.
_CLEARANCE = 0.01  # A hard margin is cleared by this share of `tol`, so it holds once M is rounded.
_RESERVE = 1.5  # The next scan may take this many times as long as the last.
_TIE = 1e-10  # A constraint this near its kink may fall on either side when `certify` looks again.


class WorkingSet(Model):
    """The constraints that are worth keeping, and the trust in a small problem made of them.

    Unless it is `partial`, every constraint is listed.
    """

    interval: MetricInterval

    def __init__(
        self,
        presolved: Presolved,
        interval: MetricInterval,
        monitor: Monitor,
        warm: WarmStart,
        route: Route,
        partial: bool,
    ):
        super().__init__(interval, monitor)
        self.presolved, self._warm, self._route, self._partial = presolved, warm, route, partial
        self.has_freedom = bool(presolved.size and presolved.objective.constraint_count)
        self.stalled = self.most_stalled = 0
        self.inner = route(self)
        self._clearance = 1 + _CLEARANCE * min(interval.tol, 1e-2)

    def start(self) -> Scan:
        presolved, monitor, warm = self.presolved, self.monitor, self._warm
        monitor.method = self.inner.name
        self._require_memory(0 if self._partial else presolved.objective.constraint_count)
        familiar = isinstance(warm, Result) and warm.fingerprint == self.interval.fingerprint
        known = warm.dual if isinstance(warm, Result) and familiar else None
        with monitor.timing("setup"):
            self._first, self._kept, distance = starting_point(
                presolved, warm, known, monitor.workers
            )
        cold = distance == 1
        may_thin = self._partial and cold and self.has_freedom and monitor.allowance(1) > 0
        may_thin &= not presolved.objective.repeats
        self._region = TrustRegion(presolved, distance, may_thin=may_thin)
        self.interval.offer_factor(np.inf, presolved.lift(presolved.embed(self._first)))
        here = self.scan(self._first)
        # The warm start's dual costs a scan, which would be wasted if the weights have changed.
        if isinstance(warm, Result) and not abs(here.value - warm.objective) <= 1e-6 * here.value:
            known = None
        dual = known if self.has_freedom else self._subgradient(here.details)
        if dual is not None:
            with monitor.timing("certify"):
                self.interval.offer_bound(dual_bound(presolved, dual, monitor.workers), dual)
        return here

    def minimise(self, here: Scan, stalled: int) -> Step:
        monitor, region, interval = self.monitor, self._region, self.interval
        self.stalled, gap, tol = stalled, interval.certificate.gap, interval.tol
        cutoff = min(found.cutoff for found in here.details.scans.values())
        weight, self._accuracy = region.plan(gap if self._partial else 0.0, tol, cutoff, self.inner)
        with monitor.timing("setup"):
            self._assembly = assembly = Assembly(
                self.presolved, here.details, self._kept, self._first
            )
            dual_margin = _DUAL_MARGIN * tol * self._needs_strict_dual()
            small, start = assembly.small_problem(weight, dual_margin, tol, gap, not self._partial)
            count = len(small.bounds)
            self._require_memory(count, len(small.point_slacks.budgets))
        with monitor.timing("solve"):
            found = self._solved(small, start)
            found, predicted, length = small.assess(start, found, self._accuracy)
        with monitor.timing("certify"):
            factor = assembly.accept(found)
            if here.exact and not self.presolved.objective.has_smooth_loss:
                interval.offer_bound(*assembly.bound())
        region.stepped(length, predicted, hurried=monitor.is_short_of_time(region.stride))
        self._prepare_scan(narrowed=interval.certificate.gap < DRIVER.stall * gap)
        capped = any(block.is_capped for block in assembly.blocks)
        if capped and not any(block.limits_distances for block in assembly.blocks):
            # A slight stretch lets margins that are all but hard still hold after rounding.
            factor = factor * np.sqrt(self._clearance)
        return Step(factor, predicted * assembly.scale, count)

    def scan(self, point: Matrix) -> Scan:
        """Scan at a factor, or just beside it if constraints tie."""
        found = self._linearised(point)
        if self._has_ties(found):
            found = self._linearised(found.factor * (1 + 5 * _TIE))
        return Scan(found.factor, found.objective, found.stride == 1, found)

    def review(self, here: Scan, step: Step, there: Scan) -> float:
        blocks, scale = self._assembly.blocks, self._assembly.scale
        everything = self.stalled >= DRIVER.struggle
        self._kept = {block.place: block.worth_keeping(everything=everything) for block in blocks}
        if there.details.stride != here.details.stride:
            return np.inf  # An estimate cannot judge a true value.
        missed = sum(block.choice.missed(there.details) for block in blocks if block.choice)
        changes = step.decrease / scale, (here.value - there.value) / scale, missed / scale
        foreseen = self._region.review(*changes, self.stalled)
        return scale * max(self._accuracy * foreseen, 0.0 if here.exact else 2 * THINNING.error)

    def shortened(self, here: Scan, there: Scan, share: float) -> Matrix:
        for block in self._assembly.blocks:
            if block.choice:
                self._kept[block.place] = block.choice.with_crossed(
                    self._kept[block.place], there.details
                )
        self._region.retreated(share)
        return blend(here.point, there.point, share, self.presolved.diagonal)

    def accept(self, here: Scan) -> None:
        presolved, interval = self.presolved, self.interval
        interval.offer_factor(here.value if here.exact else np.inf, presolved.lift(here.details.at))
        # A tangent is tight only where it is taken, so its bound must wait for the scan.
        if here.exact and presolved.objective.has_smooth_loss and not interval.closed:
            with self.monitor.timing("certify"):
                at_scan = Assembly(presolved, here.details, self._kept, self._first)
                interval.offer_bound(*at_scan.bound())
        interval.offer_unconstrained(presolved, self.monitor.workers)
        self._region.reached(interval.value)

    def respond_to_stall(self) -> bool:
        return self._region.respond_to_stall(self.interval.certificate.gap)

    def _needs_strict_dual(self) -> bool:
        """Whether the bound may be lost unless the dual slack matrix is positive definite."""
        objective, regularisation = self.presolved.objective, self.presolved.regularisation
        if objective.has_smooth_loss and not regularisation.strict:
            return True
        weak = bool(regularisation.weight or objective.names_directions)
        return weak and self.most_stalled >= DRIVER.struggle

    def _solved(self, small: Subproblem, start: Iterate) -> Iterate:
        monitor, count = self.monitor, len(small.bounds)
        if not count:
            return small.unconstrained()
        monitor.method = self.inner.name
        observed = monitor.options.trace and not self._partial and not self.interval.relaxed
        monitor.observer = self._assembly.interval if observed else None
        found = self.inner.minimise(small, start, self._accuracy, monitor)
        if not all(np.isfinite(stored(part)).all() for part in found):
            raise np.linalg.LinAlgError("the inner solver's iterate is not finite")
        return found

    def _prepare_scan(self, *, narrowed: bool) -> None:
        """Choose the next inner solver, and steer the sample that the scan will draw for it."""
        self.most_stalled = max(self.most_stalled, self.stalled)
        self.stalled *= not narrowed
        last, self.inner = self.inner, self._route(self)
        if self.inner.name != last.name:  # What one solver could afford, the next may not.
            self._region.budget = RowBudget(self.presolved, 1.0)
        for block in self._assembly.blocks:
            if block.choice:
                self._region.budget.rebalance(block.place, block.choice.violated)

    def _linearised(self, factor: Matrix) -> Linearisation:
        presolved, monitor, stride = self.presolved, self.monitor, self._region.stride
        with monitor.timing("scan"):
            began, at, scans = clock(), presolved.embed(factor), {}
            for place, loss in presolved.losses.items():
                wanted = Sampling(len(at.Z) * loss.smooth)
                wanted = self._region.sampling(place, self.inner) if self._partial else wanted
                found = loss.linearise(presolved, at, wanted, monitor.workers)
                if loss.sampled and not self._partial:
                    weighted = np.flatnonzero(loss.reach(np.arange(loss.row_count)))
                    found = ScanResult(found.loss, weighted, found.violated, found.level)
                elif repeats := presolved.objective.repeats.get(place):
                    found = ScanResult(found.loss, repeats.indices, found.violated, found.level)
                scans[place] = found
            self._region.budget.triplets = sum(found.triplets for found in scans.values())
            monitor.reserve(_RESERVE * stride * (clock() - began))
            kinked = presolved.objective.regularisation.value(presolved.lift(at))
            kinked += sum(scans[k].loss for k, loss in presolved.losses.items() if not loss.smooth)
        if not 0 <= kinked < np.inf:  # No term is negative.
            raise np.linalg.LinAlgError("the metric has outgrown float64")
        smooth = sum(scans[k].loss for k, loss in presolved.losses.items() if loss.smooth)
        return Linearisation(factor, at, kinked + smooth, scans, stride)

    def _has_ties(self, point: Linearisation) -> bool:
        """Whether a dual at this metric would depend on how some unlisted constraints round."""
        for place, found in point.scans.items():
            loss = self.presolved.losses[place]
            if loss.folds and not found.level and found.cutoff < _TIE:
                measures = measure(loss.listed(found.indices), point.at, 0.0, found.sampling)
                if measures.nearness.min(initial=1.0) < _TIE:
                    return True
        return False

    def _subgradient(self, point: Linearisation) -> Dual:
        """Return the optimal dual of a problem whose residuals are constants."""
        entries: list[Multipliers | None] = [None] * len(self.presolved.problem.terms)
        for place, loss in self.presolved.losses.items():
            entries[place] = Multipliers(*loss.subgradient(point.at, point.scans[place]))
        return Dual(tuple(entries), np.zeros((0, self.presolved.problem.X.shape[1])))

    def _require_memory(self, constraints: int, slacks: int = 0) -> None:
        size = self.presolved.size
        variables = variable_count(size, self.presolved.diagonal) + slacks
        what = f'"{self.monitor.solver}", on {size} features ({variables:,} variables),'
        advice = 'Use "auto", diagonal=True or fewer features.'
        if not self._partial:
            what, advice = f"{what} with all {constraints:,} constraints,", "Use the working set."
        needed = self.inner.memory(size, variables, constraints)
        require_memory(needed + _BYTES_PER_CONSTRAINT * constraints, what, advice)

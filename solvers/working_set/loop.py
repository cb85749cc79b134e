"""The working-set loop: scan, choose constraints, solve the small problem, certify, repeat."""

from collections.abc import Callable

import numpy as np

from ...problems.scan.hinge import ScanResult
from ...problems.scan.nearness import measure
from ...problems.scan.sampling import Sampling
from ...problems.support.clock import clock
from ...problems.support.cluster import Cluster
from ...problems.support.diagonal import Matrix, stored
from ...problems.support.memory import require_memory
from ...problems.support.psd import blend
from ...problems.terms.smooth_loss import PairModel, Tangent
from ..certificate.bound import lower_bound
from ..certificate.certify import dual_bound
from ..dual import Dual, Multipliers
from ..linalg.normal_matrix import variable_count
from ..monitor.candidates import offer_zero
from ..monitor.monitor import Monitor, Stop
from ..presolve.presolve import presolve
from ..presolve.presolved import Presolved
from ..result import Result, Status
from .assembly import WorkingSet, tangent_bound
from .block import Block, Evaluation
from .budget import Budget
from .hard_margins import clearance, needs_clearance, stretch_past_margins
from .settings import BUDGET, TRUST
from .start import starting_point
from .subproblem import InnerSolver, Iterate
from .trust_region import TrustRegion

# Picks an inner solver, given the most rounds that have stalled in a row.
Route = Callable[[Presolved, Monitor, int], InnerSolver]

_BYTES_PER_CONSTRAINT = 600
_DUAL_MARGIN = (
    0.3  # Of the tolerance: what a stalled solve spends on a dual that is strictly feasible
)
_RESERVE = 1.5  # Times the last scan's time, as scans vary
_TIE = 1e-10  # A constraint this near its kink may fall on either side when `certify` looks again.


def run_loop(
    route: Route,
    monitor: Monitor,
    *,
    working_set: bool | None = True,
    fallbacks: Callable[[Presolved], list[InnerSolver]] | None = None,
) -> None:
    """Solve the monitor's problem; without a working set, every constraint is listed.

    None leaves the working set out where it would not pay for its rounds.
    """
    with monitor.timing("setup"):
        presolved = presolve(monitor.problem)
    if (client := monitor.options.executor) is not None:
        scanned = [term.rows for term in presolved.losses.values() if term.rows.implicit]
        smooth = (term.scanned for term in presolved.objective.smooth_losses.values())
        monitor.workers.cluster = Cluster(client, presolved.X, [*scanned, *filter(None, smooth)])
    attempts = [(route, working_set is not False)]
    few = presolved.objective.constraint_count <= BUDGET.few
    if working_set is None and few and route(presolved, monitor, 0).superlinear:
        attempts.insert(0, (route, False))
    others = fallbacks(presolved) if fallbacks else []
    attempts += [(lambda *_, inner=inner: inner, True) for inner in others]
    for attempt, partly in attempts:
        try:
            return Loop(presolved, attempt, monitor, partly).run()
        except (Stop, np.linalg.LinAlgError) as error:
            failure, gap = error, monitor.certificate.gap
            stalled = getattr(error, "status", Status.INACCURATE) == Status.INACCURATE
            at_rounding = gap <= max(TRUST.rounding_gap, 10 * presolved.rounding_bound)
            if not stalled or at_rounding or monitor.working.ill_conditioned:
                break
    raise failure


class Loop:
    """The state of one solve: the current point, and the constraints that are worth keeping."""

    def __init__(self, presolved: Presolved, route: Route, monitor: Monitor, working_set: bool):
        self.presolved, self.route, self.monitor = presolved, route, monitor
        self.working_set, self.most_stalled = working_set, 0
        self.inner = route(presolved, monitor, 0)
        monitor.method = self.inner.name
        constraints = presolved.objective.constraint_count
        self.trivial = presolved.size == 0 or constraints == 0
        self._require_memory(0 if working_set else constraints)
        with monitor.timing("setup"):
            factor, self.kept, distance = starting_point(presolved, monitor)
        may_thin = working_set and distance == 1 and not self.trivial and monitor.allowance(1) > 0
        may_thin &= not presolved.objective.repeats
        self.region = TrustRegion(presolved, distance, may_thin=may_thin)
        monitor.propose(presolved.lift(presolved.embed(factor)))
        self.first, self.point = factor, self._evaluate(factor)

    def run(self) -> None:
        """Run rounds until the monitor is solved, or stops them."""
        monitor = self.monitor
        if self.point.objective == np.inf:
            raise Stop(Status.INACCURATE, "the objective is infinite at every metric tried")
        self._offer_known_bound()
        self._offer_tangents()
        if monitor.solved or self.trivial or not monitor.allowance(1):
            monitor.end_round(0)
        while not monitor.solved:
            if self.trivial or self.region.stalled >= TRUST.patience:
                raise Stop(Status.INACCURATE, self.presolved.why_stuck(monitor.options.tol))
            monitor.end_round(self._round())

    def _round(self) -> int:
        """Solve one small problem and look at where it leads; return its number of constraints."""
        monitor, region = self.monitor, self.region
        gap = monitor.certificate.gap if self.working_set else 0.0
        cutoff = min((found.cutoff for found in self.point.scans.values()), default=np.inf)
        proximal_weight, accuracy = region.plan(gap, monitor.options.tol, cutoff, self.inner)
        with monitor.timing("setup"):
            dual_margin = _DUAL_MARGIN * monitor.options.tol * self._needs_strict_dual()
            chosen = WorkingSet(
                self.presolved, self.point, self.kept, proximal_weight, dual_margin, self.first
            )
            self._require_memory(len(chosen), len(chosen.small.point_slacks.budgets))
        with monitor.timing("solve"):
            found = self._minimise(chosen, accuracy)
            found, predicted, step = chosen.small.assess(chosen.start, found, accuracy)
        with monitor.timing("certify"):
            sums, dual = chosen.accept(found)
            if self.point.stride == 1 and not self.point.tangents:
                monitor.offer_bound(lower_bound(self.presolved, sums), dual)
        if not monitor.solved:
            region.stepped(step, predicted, hurried=monitor.is_short_of_time(region.stride))
            self._move(chosen, chosen.factor(found), predicted)
        return len(chosen)

    def _needs_strict_dual(self) -> bool:
        """Whether the bound may be lost unless the dual slack matrix is positive definite."""
        objective, regularisation = self.presolved.objective, self.presolved.regularisation
        if objective.smooth_losses and not regularisation.strict:
            return True
        weak = bool(regularisation.weight or objective.matrix_losses)
        return weak and self.most_stalled >= TRUST.struggle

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

    def _move(self, chosen: WorkingSet, factor: Matrix, predicted: float) -> None:
        """Scan the small problem's solution, and go there, or part of the way if it is worse."""
        monitor, region, blocks = self.monitor, self.region, chosen.blocks
        self.most_stalled = max(self.most_stalled, region.stalled)
        last, self.inner = self.inner, self.route(self.presolved, monitor, self.most_stalled)
        if self.inner.name != last.name:  # What one solver could afford, the next may not.
            region.budget = Budget(self.presolved, 1.0)
        for place, block in blocks.items():
            violated = int(np.count_nonzero(block.at_bound))
            region.budget.rebalance(place, len(block.at_bound) - violated, violated)
        if needs_clearance(list(blocks.values())):
            factor = factor * np.sqrt(clearance(monitor.options.tol))
        new = self._evaluate(factor)
        if monitor.solved:
            return
        everything = region.stalled >= TRUST.struggle
        self.kept = {k: block.worth_keeping(everything=everything) for k, block in blocks.items()}
        self.kept |= {block.place: block.kept for block in chosen.matrix_blocks}
        if new.stride == self.point.stride:
            actual = (self.point.objective - new.objective) / chosen.scale
            missed = sum(block.missed(new) for block in blocks.values()) / chosen.scale
            if not region.review(predicted, actual, missed, self.inner):
                new = self._retreat(new, blocks)
        self.point = new if new.objective < np.inf else self.point
        self._offer_tangents()
        offer_zero(self.presolved, monitor)
        if new.stride > 1:
            monitor.propose(self.presolved.lift(new.at))
        region.note(monitor.certificate)

    def _retreat(self, new: Evaluation, blocks: dict[int, Block]) -> Evaluation:
        """Halve a step until it goes downhill, and keep the constraints that spoiled each try.

        An outlier can cross a great many kinks late in a step, past which the objective soars.
        Only a scan just past them lists the constraints that hold the next step back.
        """
        for _ in range(TRUST.halvings):
            if new.objective < self.point.objective or not self.monitor.allowance(1):
                break
            for place, block in blocks.items():
                self.kept[place] = block.with_crossed(self.kept[place], new)
            new = self._evaluate(blend(self.point.factor, new.factor, 0.5, self.presolved.diagonal))
        return new

    def _evaluate(self, factor: Matrix) -> Evaluation:
        """Scan at a factor, or just beside it if a dual there would depend on how ties round."""
        scanned = self._scan(factor)
        if (stretch := stretch_past_margins(self.presolved, scanned, self.monitor.options.tol)) > 1:
            scanned = min(scanned, self._scan(np.sqrt(stretch) * factor), key=lambda v: v.objective)
            factor = scanned.factor
        for place, term in self.presolved.losses.items():
            found = scanned.scans[place]
            if term.folds and not found.level and found.cutoff < _TIE and not self.monitor.solved:
                measures = measure(term.rows.take(found.indices), scanned.at, 0.0, found.sampling)
                if measures.nearness.min(initial=1.0) < _TIE:
                    return self._scan(factor * (1 + 5 * _TIE))
        return scanned

    def _scan(self, factor: Matrix) -> Evaluation:
        """Scan every term at a factor. Unless the scan is thinned, that is its true objective."""
        presolved, monitor, stride = self.presolved, self.monitor, self.region.stride
        with monitor.timing("scan"):
            began, at, scans = clock(), presolved.embed(factor), {}
            for place, term in presolved.losses.items():
                wanted = self.region.sampling(place, self.inner) if self.working_set else Sampling()
                found = term.scan(at, wanted, monitor.workers)
                if not self.working_set:
                    weighted = np.flatnonzero(np.broadcast_to(term.bound, len(term.rows)))
                    found = ScanResult(found.loss, weighted, *found[2:4])
                elif repeats := presolved.objective.repeats.get(place):
                    found = ScanResult(found.loss, repeats.indices, *found[2:4])
                scans[place] = found
            tangents = self._tangents(factor)
            whole = presolved.lift(at)
            monitor.reserve(_RESERVE * stride * (clock() - began))
            objective = presolved.regularisation_at(at, whole)
            objective += sum(found.loss for found in scans.values())
            for loss in presolved.objective.matrix_losses.values():
                objective += loss.value(loss.map.apply(whole))
        if not 0 <= objective < np.inf:  # No term is negative.
            raise np.linalg.LinAlgError("the metric has outgrown float64")
        objective += sum(tangent.value for tangent, _ in tangents.values())
        if stride == 1:
            monitor.offer_metric(objective, whole)
        return Evaluation(factor, at, objective, scans, stride, tangents)

    def _tangents(self, factor: Matrix) -> dict[int, tuple[Tangent, PairModel]]:
        """Return each smooth loss's tangent, and its model."""
        X, workers, tangents = self.presolved.points, self.monitor.workers, {}
        draws = self.region.budget.draws if self.working_set else len(X)
        for place, term in self.presolved.objective.smooth_losses.items():
            tangent, model = term.tangent(X, factor, workers, self.presolved.diagonal, draws)
            assert model is not None
            tangents[place] = tangent, model
        return tangents

    def _offer_tangents(self) -> None:
        """A tangent is tight only where it is taken, so its bound must wait for the scan."""
        if self.point.tangents and self.point.stride == 1 and not self.monitor.solved:
            with self.monitor.timing("certify"):
                self.monitor.offer_bound(*tangent_bound(self.presolved, self.point, self.kept))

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
            for place, loss in self.presolved.objective.matrix_losses.items():
                values = loss.farthest(loss.map.constants)
                entries[place] = Multipliers(np.arange(len(values)), values)
            dual = Dual(tuple(entries), np.zeros((0, monitor.problem.X.shape[1])))
        else:
            return
        with monitor.timing("certify"):
            monitor.offer_bound(dual_bound(self.presolved, dual, monitor.workers), dual)
        if not self.trivial:
            monitor.finish()

    def _require_memory(self, constraints: int, slacks: int = 0) -> None:
        size = self.presolved.size
        variables = variable_count(size, self.presolved.diagonal) + slacks
        what = f'"{self.monitor.solver}", on {size} features ({variables:,} variables),'
        advice = 'Use "auto", diagonal=True or fewer features.'
        if not self.working_set:
            what, advice = f"{what} with all {constraints:,} constraints,", "Use the working set."
        needed = self.inner.memory(size, variables, constraints)
        require_memory(needed + _BYTES_PER_CONSTRAINT * constraints, what, advice)

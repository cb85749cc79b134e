"""Scan the documents, minimise the loss over a sample of them, and repeat until the gap closes."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...problems.query_map import Evaluation, QueryMapProblem
from ...problems.scan.softmax.sweep import Request
from ...problems.support.arrays import Floats
from ...problems.support.blas_threads import one_blas_thread
from ...problems.support.clock import clock
from ...problems.support.workers import OutOfTime
from ..linalg.lbfgs import FIRST_LENGTH, descend
from ..monitor.progress import INTERRUPTED, Progress, Stop
from ..options import Options
from ..records import Status
from ..result import Interrupted
from .result import QueryMapResult
from .subproblem import Subproblem

# With about one pair for so many documents, a round's steps take as long as its scan.
_DOCUMENTS_PER_PAIR, _FEWEST_PAIRS = 400, 32
_MOST_PAIRS = 2**24  # The sample stops growing here, at about 300 MB.
# A listed pair costs about as much as this many cells of a matrix product.
_PAIR_COST = 4
_CHEAP_SCAN = (
    1e8  # Cells times features. Under this, a scan costs no more than a step's other work.
)
_LEAST_LOSS = 0.01  # Of a query, on average. A smaller one gives no more draws.
_FIRST_STEPS, _MOST_STEPS = 8, 100  # The first sample and preconditioner soon go stale.
_AIM = 0.4  # The share of the tolerance that a round aims for
_NEAR = 0.25  # After a smaller relative decrease, the sample's error is what is left.
_CONTRACTION = 5e-3  # About what a corrected sample leaves of the gap
_SINGLE_TOLERANCE = 1e-7  # The least gap that float32 steps reach
_RETREATS = 5  # Each keeps a quarter of a step that made the objective worse.
_PATIENCE = 4  # Exact rounds without progress
_OVERTIME = 1.0  # Seconds past a limit or a Ctrl-C in which to value the last map


def solve_query_map(
    problem: QueryMapProblem, lam: float, options: Options, start: QueryMapResult | None = None
) -> QueryMapResult:
    """Minimise the loss + lam |W|^2 / 2, from an earlier result or else from the identity.

    With an infinite lam, the objective is the penalty alone.

    Raises
    ------
    Interrupted
        On Ctrl-C; its `result` is the best so far.
    """
    with one_blas_thread():
        method = _Method(problem, lam, Progress(options), start)
        ending = method.progress.run(method.run)
        result = method.result(*ending)
    if ending is INTERRUPTED:
        raise Interrupted(result)  # type: ignore[arg-type]
    method.progress.log.close(result.message)
    return result


class _Step(NamedTuple):
    """What a round's descent expects."""

    decrease: float
    first_gap: float
    reached: bool  # Whether it met its aim


def _noise(here: Evaluation) -> float:
    """Return the rise of the objective that does not count as one."""
    return here.objective * (1e-13 if here.lower_bound else 1e-5)


class _Method:
    """The state of one solve."""

    def __init__(
        self, problem: QueryMapProblem, lam: float, progress: Progress, start: QueryMapResult | None
    ):
        self.problem, self.lam, self.progress = problem, lam, progress
        self.tol = progress.options.tol
        self.W = np.zeros(problem.shape) if start is None else problem.variable(start.query_map)
        self.best, self.objective, self.bound = self.W, math.inf, 0.0
        self.pairs, self.steps, self.idle_rounds = _FEWEST_PAIRS, _FIRST_STEPS, 0
        self._draw(len(problem.layout.candidates) // _DOCUMENTS_PER_PAIR)
        # The last map that a scan found no worse than the start, and the start's objective
        self.accepted, self.ceiling = self.W, math.inf
        self.expected = math.inf  # The objective at W, as far as it is known
        self.strictness = 1.0  # Falls when a round meets its aim and the gap stays open
        self.scan_seconds = 0.0  # About what valuing a map takes

    @property
    def sampled(self) -> bool:
        """Whether steps on a sample of the documents are the quicker way."""
        layout = self.problem.layout
        work = len(layout.anchors) * self.problem.documents.doubles.size
        return len(layout.candidates) > _PAIR_COST * self.pairs and work > _CHEAP_SCAN

    @property
    def gap(self) -> float:
        if self.objective == math.inf:
            return math.inf
        return 1 - self.bound / self.objective if self.objective else 0.0

    def run(self) -> None:
        layout = self.problem.layout
        title = f"Query map: {len(layout.anchors):,} queries, {len(layout.candidates):,} documents"
        self.progress.log.open(title, "lbfgs", self.tol)
        if self.lam == math.inf:
            self.best, self.objective = np.zeros_like(self.W), 0.0
            return
        try:
            self._rounds()
        except (OutOfTime, KeyboardInterrupt):
            self._value_last_map()
            raise

    def _rounds(self) -> None:
        progress = self.progress
        # A warm start may be optimal already, and is too near for an uncorrected sample.
        exact = corrected = bool(self.W.any())
        here = self._scan(corrected, exact)
        self.ceiling = here.objective + _noise(here)
        while self.gap > self.tol:
            progress.check_limits()
            width = self.objective - self.bound
            with progress.timing("solve"):
                step = self._descend(here, exact)
            if progress.iterations != progress.options.max_iter:
                progress.check_limits()
            scale = here.objective
            left = _CONTRACTION * step.first_gap * self.sampled
            trusted = (corrected or not self.sampled) and step.reached
            exact |= (trusted and left <= self.tol * scale) or self.steps == _MOST_STEPS
            corrected |= exact or step.decrease < _NEAR * scale
            here = self._move(here, step, corrected, exact)
            # A step that had to be undone leaves an exact scan, and shows that no other will do.
            exact |= self.W is self.accepted
            self.accepted = self.W
            if exact:
                self._review(step, width)

    def _scan(self, corrected: bool, exact: bool) -> Evaluation:
        """Evaluate the current map, and record a round if that gives a certificate."""
        progress, began = self.progress, clock()
        exact |= progress.iterations == progress.options.max_iter
        request = Request(exact, 0, not exact)
        if self.sampled:
            # A query's draws fall with the root of its loss, so a small loss leaves room for more.
            loss = min(max(self.expected / len(self.problem.inputs), _LEAST_LOSS), 1.0)
            root = math.sqrt(loss)
            request = Request(exact or corrected, int(2 * self.pairs / root), not exact, root / 4)
        with progress.timing("scan"):
            found = self.problem.evaluate(self.W, self.lam, request, progress.workers)
        # An exact value takes one product in float64, which is as long as two in float32.
        self.scan_seconds = (clock() - began) * 2 / ((1 + request.gradient) * (1 + exact))
        progress.reserve(self.scan_seconds)
        if exact:
            self._record(found)
        return found

    def _record(self, found: Evaluation) -> None:
        if found.objective < min(self.objective, self.ceiling):
            self.best, self.objective = self.W, found.objective
        self.bound = min(max(self.bound, found.lower_bound), self.objective)
        progress, layout = self.progress, self.problem.layout
        listed = len(found.sample.draws.impostors) if found.sample else layout.impostor_counts.sum()
        place = progress.elapsed, progress.rounds + 1, progress.iterations
        progress.record(
            [(*place, listed + len(layout.targets), self.objective, self.bound, self.gap)]
        )

    def _descend(self, here: Evaluation, exact: bool) -> _Step:
        """Minimise a stand-in for the loss around a scan, as far as it can be trusted."""
        problem, progress = self.problem, self.progress
        loss = problem.full_loss(progress.workers)
        if here.sample is not None:
            loss = problem.sampled_loss(here.sample, progress.workers)
        real = (
            np.float32
            if self.tol >= _SINGLE_TOLERANCE and not self.idle_rounds and problem.fits_singles
            else np.float64
        )
        spread = float(np.sqrt(np.median(problem.documents.lengths)))
        inputs: Floats = problem.inputs.astype(real, copy=False)
        subproblem = Subproblem(loss, inputs, self.lam, self.W, here, spread)
        point, scale = subproblem.start, here.objective
        first_gap = gap = subproblem.gap(point)
        share = _AIM * self.strictness * self.tol
        # Far from the documents a softmax has no curvature to measure, and so no scale for a step.
        # As the objective is never negative, no parabola has its minimum beyond this length.
        length = min(FIRST_LENGTH, 2 * scale / (float(np.linalg.norm(point.gradient)) ** 2 or 1.0))
        noise = 32 * float(np.finfo(real).eps) * scale
        points = descend(subproblem.evaluate, point, noise, length=length)

        def aim() -> float:
            wanted = share * (here.objective + point.value - subproblem.start.value)
            if here.sample is not None:  # Any less would be lost in the sample's error.
                wanted = max(wanted, _CONTRACTION / 5 * first_gap)
            return min(wanted, first_gap / 10) if exact else wanted

        try:
            for _ in range(self.steps):
                if gap <= aim() or not progress.allowance(1):
                    break
                began, last, point = clock(), point, next(points, point)
                gap = subproblem.gap(point)
                progress.count(began, [np.nan], [float(np.linalg.norm(point.gradient))], np.nan)
                if point is last:
                    break
        finally:
            self.W = subproblem.variable(point.x)
        self.expected = here.objective + point.value - subproblem.start.value
        self.steps = min(2 * self.steps, _MOST_STEPS)
        return _Step(subproblem.start.value - point.value, first_gap, gap <= aim())

    def _move(self, here: Evaluation, step: _Step, corrected: bool, exact: bool) -> Evaluation:
        """Scan at the step's end, or short of it if the sample misled."""
        there, noise = self._scan(corrected, exact), _noise(here)
        if here.sample and here.objective - there.objective < step.decrease / 2 - noise:
            self._draw(2 * self.pairs)
        retreats = _RETREATS
        while not (there.objective <= here.objective + noise or self.gap <= self.tol):
            if not retreats:
                self.W, self.ceiling = self.accepted, math.inf
                return self._scan(True, True)
            self.W, retreats = self.accepted + (self.W - self.accepted) / 4, retreats - 1
            there = self._scan(True, exact)
        return there

    def _draw(self, wanted: int) -> None:
        """Raise the sample's usual pairs for a query, as far as memory allows."""
        self.pairs = max(min(wanted, _MOST_PAIRS // len(self.problem.inputs)), self.pairs)

    def _review(self, step: _Step, width: float) -> None:
        """Work harder after a round that left the gap open, and stop if rounds do nothing."""
        narrowed = (self.objective - self.bound) / width if width < math.inf else 0.0
        if step.reached:
            self.strictness /= 2
        if narrowed > 0.25:
            self._draw(2 * self.pairs)
        self.idle_rounds = self.idle_rounds + 1 if narrowed > 0.9 else 0
        if self.idle_rounds >= _PATIENCE and self.gap > self.tol:
            raise Stop(Status.INACCURATE, "rounding stops further progress")

    def _value_last_map(self) -> None:
        """Give a solve that stops early its objective, if that takes little more time."""
        workers = self.progress.workers
        workers.deadline = (
            max(min(self.progress.deadline, clock() + _OVERTIME), clock()) + _OVERTIME
        )
        if self.objective == math.inf:
            self.best = self.accepted
        if clock() + self.scan_seconds < workers.deadline:
            with suppress(OutOfTime), self.progress.timing("scan"):
                found = self.problem.evaluate(self.W, self.lam, Request(), workers)
                if not found.objective < self.ceiling:
                    self.W, self.ceiling = self.accepted, math.inf
                    found = self.problem.evaluate(self.W, self.lam, Request(), workers)
                self._record(found)

    def result(self, status: Status, reason: str) -> QueryMapResult:
        progress = self.progress
        status, message = progress.verdict(self.gap, self.gap <= self.tol, status, reason)
        if self.objective == math.inf:
            message += " As no full scan has ended, the map's objective is unknown."
        return QueryMapResult(
            query_map=self.problem.query_map(self.best),
            objective=self.objective,
            lower_bound=self.bound,
            gap=self.gap,
            status=status,
            message=message,
            history=progress.history,
            iterations=progress.iterations,
            timings=progress.timings,
        )

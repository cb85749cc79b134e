"""The smooth loop: scan, minimise a model of the losses, and repeat until the gap closes."""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats
from ...problems.support.clock import clock
from ...problems.support.cluster import Cluster
from ...problems.support.diagonal import Diagonal, Matrix, dense, inverse
from ...problems.support.memory import require_memory
from ...problems.support.psd import blend
from ...problems.support.workers import OutOfTime
from ..factored.triangular import TriangularSubproblem
from ..linalg.lbfgs import DEPTH, Memory, descend
from ..monitor.candidates import offer_zero
from ..monitor.monitor import Monitor, Stop
from ..presolve.presolve import presolve
from ..presolve.presolved import Presolved
from ..result import Result, Status
from ..working_set.budget import first_draws
from .oracle import Evaluation, Oracle, Precision
from .settings import SMOOTH

_COPIES = 40  # Of the (d, d) matrix: the memory of L-BFGS, the subproblem and the certificate


class _Step(NamedTuple):
    """What a round's descent expects."""

    factor: Matrix
    decrease: float
    first_gap: float  # The subproblem's estimate at its start
    reached: bool  # Whether it met its aim


def run_smooth(monitor: Monitor) -> None:
    """Solve the monitor's problem, whose losses are all smooth."""
    monitor.method = "factored"
    with monitor.timing("setup"):
        presolved = presolve(monitor.problem)
    n, size = presolved.points.shape
    require_memory(
        8.0 * size * (_COPIES * (1 if presolved.diagonal else size) + 8 * n),
        f"Solving for {n:,} points in {size:,} dimensions",
        "Reduce the features first, for example with PCA.",
    )
    if (client := monitor.options.executor) is not None:
        scanned = (term.scanned for term in presolved.objective.smooth_losses.values())
        monitor.workers.cluster = Cluster(client, presolved.points, filter(None, scanned))
    _Loop(presolved, monitor).run()


class _Loop:
    """The state of one solve."""

    def __init__(self, presolved: Presolved, monitor: Monitor):
        self.presolved, self.monitor = presolved, monitor
        self.oracle = Oracle(presolved, monitor)
        self.regularisation = presolved.regularisation
        self.draws = first_draws(presolved.size)
        self.steps, self.idle_rounds = SMOOTH.first_steps, 0
        self.aim_share = 1.0  # Falls when the subproblem's estimate of the gap proves too hopeful
        self.needs_definite = False  # Whether the gradient must be made positive definite
        self.singles = True  # Until a round finds that float32 would mislead it

    def run(self) -> None:
        with self.monitor.timing("setup"):
            self.cold = self._cold_start()
            self.latest = self.accepted = self._warm_start()
        try:
            self._rounds()
        except (Stop, OutOfTime, KeyboardInterrupt) as cause:
            hurried = isinstance(cause, KeyboardInterrupt)
            self.oracle.conclude(self.accepted, self.latest, hurried=hurried)
            raise

    def _rounds(self) -> None:
        monitor, start = self.monitor, self.monitor.options.warm_start
        familiar = isinstance(start, Result) and start.fingerprint == monitor.fingerprint
        here = self._evaluate(self.latest, Precision.GRADIENT if familiar else Precision.SAMPLE)
        if not here.value < np.inf and self.latest is not self.cold:
            self.latest = self.accepted = self.cold
            here = self._evaluate(self.cold, Precision.SAMPLE)
        if not here.value < np.inf:
            raise Stop(Status.INACCURATE, "the objective is infinite at every metric tried")
        self.oracle.ceiling = here.value + self._noise(here)
        if monitor.solved or not monitor.allowance(1) or not self.presolved.size:
            monitor.end_round(0)
        while self.presolved.size and not monitor.solved:
            before = monitor.certificate
            pairs = sum(len(model.first) for model in here.models)
            with monitor.timing("solve"):
                small = self._subproblem(here)
                misleads = self.singles and not small.fits_singles
                step = None if misleads else self._descend(here, small)
            if step is None:
                self.singles = False
                if here.precision == Precision.GRADIENT:
                    here = self._evaluate(here.factor, Precision.EXACT)
                    monitor.end_round(pairs)
                continue
            if monitor.iterations != monitor.options.max_iter:
                monitor.check_limits()
            here = self._move(here, step)
            self.latest = self.accepted = here.factor
            watched = monitor.options.callback is not None or monitor.options.verbose
            if watched:
                self.oracle.value(here.factor)
            offer_zero(self.presolved, monitor)
            if watched or here.precision == Precision.EXACT:
                monitor.end_round(pairs)
            if here.precision == Precision.EXACT:
                self._review(step, before.objective, before.lower_bound)

    def _cold_start(self) -> Matrix:
        if self.regularisation.divergence:
            cold = self.regularisation.divergence.whitening[0]
            return cold if self.presolved.diagonal else dense(cold)
        return self._square(self.presolved.pull_back(self.presolved.objective.best_identity))

    def _warm_start(self) -> Matrix:
        if (start := self.monitor.options.warm_start) is None:
            return self.cold
        objective = self.presolved.objective
        factor: Matrix
        if isinstance(start, Result):
            factor = start.components.T
        else:
            factor = objective.factor(np.diag(np.diag(start)) if objective.diagonal else start)
        if objective.diagonal:
            factor = self._square(factor)
        factor = self._square(self.presolved.pull_back(factor))
        # A singular factor can never regain its rank.
        relative = inverse(self.cold) @ factor
        spread = relative.diagonal() if objective.diagonal else np.linalg.svdvals(dense(relative))
        if spread.min(initial=1.0) > 1e-4 * spread.max(initial=1.0):
            return factor
        return self._blend(factor, self.cold, SMOOTH.cold_share * self.monitor.options.tol + 1e-12)

    def _square(self, factor: Matrix) -> Matrix:
        if self.presolved.diagonal:
            return self._blend(factor, factor, 0.0)
        return blend(dense(factor), np.zeros((len(factor),) * 2), 0.0, False)

    def _blend(self, first: Matrix, second: Matrix, share: float) -> Matrix:
        """Return a square factor of the matrix this share of the way from one to the other."""
        if not self.presolved.diagonal:
            return blend(first, second, share, False)
        old, new = (first**2).sum(axis=1), (second**2).sum(axis=1)
        return Diagonal(np.sqrt(old + share * (new - old)))

    def _evaluate(self, factor: Matrix, precision: Precision) -> Evaluation:
        spent = self.monitor.iterations == self.monitor.options.max_iter
        if spent or (precision == Precision.GRADIENT and not self.singles):
            precision = Precision.EXACT
        return self.oracle.evaluate(factor, max(precision, self.oracle.least_precision), self.draws)

    def _aim(self, here: Evaluation) -> float:
        return SMOOTH.aim * self.monitor.options.tol * here.value

    def _noise(self, here: Evaluation) -> float:
        """Return the rise of the objective that does not count as one."""
        return max(
            self._aim(here), here.value * (1e-12 if here.precision == Precision.EXACT else 1e-5)
        )

    def _subproblem(self, here: Evaluation) -> TriangularSubproblem:
        Z = self.presolved.points @ here.factor
        return TriangularSubproblem(
            Z.astype(np.float32) if self._may_use_singles(Z) else Z,
            here.factor,
            here.models,
            self.regularisation,
            self.monitor.workers,
            here.gradient,
            self._aim(here) * self.needs_definite,
        )

    def _descend(self, here: Evaluation, small: TriangularSubproblem) -> _Step:
        """Minimise the models around an evaluation, as far as they can be trusted."""
        monitor, scale, aim, point = self.monitor, here.value, self._aim(here), small.start
        first_gap = gap = small.gap(point)
        if not self.regularisation.strict:
            aim *= aim / scale  # Its bound is of first order in the gradient, and not of second.
        aim *= self.aim_share
        if here.precision == Precision.SAMPLE:
            aim = max(aim, SMOOTH.sample_accuracy**2 * first_gap)
        elif here.precision == Precision.EXACT:
            aim = min(aim, first_gap / 10)  # The gap is open, whatever the estimate says.
        noise = 32 * float(np.finfo(point.x.dtype).eps) * (abs(point.value) + scale)
        deep = min(self.steps, SMOOTH.most_remembered // len(point.x)) * small.has_outliers
        memory = Memory(point.x, max(deep, DEPTH))
        points = descend(small.evaluate, point, noise, memory)
        try:
            for _ in range(self.steps):
                if gap <= aim or not monitor.allowance(1):
                    break
                began, last, point = clock(), point, next(points, point)
                gap = small.gap(point)
                monitor.count(began, [np.nan], [float(np.linalg.norm(point.gradient))], np.nan)
                if point is last:
                    break
        finally:
            self.latest = small.factor(point.x) if point is not small.start else here.factor
        self.steps = min(2 * self.steps, SMOOTH.most_steps)
        return _Step(self.latest, small.start.value - point.value, first_gap, gap <= aim)

    def _may_use_singles(self, Z: Floats) -> bool:
        """Only a divergence keeps every direction of Z far above float32's rounding."""
        worthwhile = Z.size * Z.shape[1] >= SMOOTH.single_work and not self.presolved.diagonal
        coarse = min(self.monitor.options.tol, 1.0) >= SMOOTH.single_tolerance
        sound = self.regularisation.divergence is not None and self.singles and not self.idle_rounds
        return worthwhile and coarse and sound and 1e-6 < np.abs(Z).max() < 1e6

    def _move(self, here: Evaluation, step: _Step) -> Evaluation:
        """Evaluate the step's end, or a point short of it if the models misled."""
        monitor, factor = self.monitor, step.factor
        scale, precision, noise = here.value, here.precision, self._noise(here)
        if precision == Precision.SAMPLE:
            precision = Precision(step.decrease < SMOOTH.near * scale)
        elif step.reached and SMOOTH.contraction * step.first_gap <= monitor.options.tol * scale:
            precision = Precision.EXACT
        if self.steps == SMOOTH.most_steps:
            precision = Precision.EXACT
        if not self.regularisation.divergence:
            open_gap = min(monitor.certificate.gap, max(step.decrease, 0.0) / scale, 1.0)
            # The cold start may cost far more than the optimum, and would hold the objective up.
            open_gap *= scale / max(self.regularisation.value(self.cold), scale)
            factor = self._blend(factor, self.cold, SMOOTH.cold_share * open_gap + 1e-15)
        self.latest = factor
        there = self._evaluate(factor, precision)
        if not self.oracle.sampled:
            return there if there.value <= self.oracle.ceiling or monitor.solved else here
        if here.value - there.value < step.decrease / 2 - noise:
            most = max(SMOOTH.most_pairs // len(self.presolved.points), self.draws)
            self.steps = max(self.steps // 2, SMOOTH.first_steps)
            self.draws = min(2 * self.draws, most, 32 * len(self.presolved.points))
        retreats = SMOOTH.retreats
        while not (there.value <= min(here.value + noise, self.oracle.ceiling) or monitor.solved):
            if not retreats:
                # The ceiling may be a rough value, under the true one of the metric that is kept.
                self.singles, self.oracle.ceiling = False, np.inf
                there = self._evaluate(here.factor, Precision.EXACT)
                self.oracle.ceiling = there.value + noise
                break
            retreats -= 1
            self.latest, factor = here.factor, self._blend(here.factor, factor, 0.25)
            there = self._evaluate(factor, max(precision, Precision.GRADIENT))
        return there

    def _review(self, step: _Step, objective: float, bound: float) -> None:
        """Aim lower if a round met its aim and left the gap open, and stop if rounds do nothing."""
        now, tol = self.monitor.certificate, self.monitor.options.tol
        if step.reached:
            self.aim_share *= 0.1
        # Without a regulariser to absorb it, the least error makes the gradient indefinite.
        scale = now.objective
        self.needs_definite |= not self.regularisation.strict and step.decrease <= tol * scale
        fell = objective - now.objective > max(0.01 * tol, 1e-13) * scale
        narrowed = now.objective - now.lower_bound < 0.9 * (objective - bound)
        self.idle_rounds = 0 if fell or narrowed else self.idle_rounds + 1
        if self.idle_rounds >= SMOOTH.patience and not self.monitor.solved:
            raise Stop(Status.INACCURATE, self.presolved.why_stuck(tol))

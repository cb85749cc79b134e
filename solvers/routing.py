"""Which model and which inner solver a native solve uses. docs/solvers.md has the measurements."""

from collections.abc import Iterator

from ..problems.problem import beyond_conic
from ..problems.support.workers import Cluster
from .admm.method import MOST_FACTORISED, AlternatingDirections
from .driver.interval import MetricInterval
from .driver.loop import DRIVER, rounds
from .driver.monitor import Monitor
from .factored.method import FactoredMethod
from .ipm.method import InteriorPointMethod
from .linalg.normal_matrix import variable_count
from .models.factor import Factor
from .models.settings import BUDGET, TRUST
from .models.smooth import SmoothModel
from .models.start import WarmStart
from .models.subproblem import InnerSolver
from .models.working_set import Route, WorkingSet
from .presolve.presolve import presolve
from .presolve.presolved import Presolved

_FEW_VARIABLES = variable_count(18, diagonal=False)
_AFFORDABLE_VARIABLES = variable_count(100, diagonal=False)
# A first-order method is slow to pass this tolerance, and can bring the gap this far.
_TIGHT, _NEAR = 1e-5, 1e-3
# An interior-point round costs about variables^3 over this many factored iterations, or more.
_WORK_PER_ITERATION = 5e5


def native_rounds(
    interval: MetricInterval,
    monitor: Monitor,
    warm: WarmStart,
    inner: InnerSolver | None = None,
    partial: bool = True,
) -> Iterator[int]:
    """Run the driver with one inner solver or, with None, with those that suit the problem.

    Unless the working set is `partial`, every constraint is listed.
    """
    with monitor.timing("setup"):
        presolved = presolve(interval.problem)
    interval.obstacle = presolved.why_stuck(interval.tol)
    if (client := monitor.options.executor) is not None:
        scanned = (loss.scanned for loss in presolved.losses.values() if loss.scanned)
        monitor.workers.cluster = Cluster(client, presolved.X, scanned)
    if presolved.objective.is_smooth and (inner is None or inner.name == FactoredMethod.name):
        monitor.method = FactoredMethod.name
        with monitor.timing("setup"):
            variable = Factor(presolved, interval, monitor, warm)
        yield from rounds(SmoothModel(variable))
    elif inner is not None:
        yield from rounds(WorkingSet(presolved, interval, monitor, warm, lambda _: inner, partial))
    else:
        yield from _in_turn(presolved, interval, monitor, warm)


def _in_turn(
    presolved: Presolved, interval: MetricInterval, monitor: Monitor, warm: WarmStart
) -> Iterator[int]:
    """Try the fastest route, and then each other solver, as they stall for different reasons."""
    attempts: list[tuple[Route, bool]] = [
        (_fastest, True),
        (lambda _: AlternatingDirections(), True),
    ]
    if not presolved.diagonal or presolved.size <= MOST_FACTORISED:
        attempts.append((lambda _: FactoredMethod(), True))
    if presolved.objective.constraint_count <= BUDGET.few:
        attempts.insert(0, (_fastest, False))
    for route, partial in attempts:
        model = WorkingSet(presolved, interval, monitor, warm, route, partial)
        if not (partial or model.inner.superlinear):
            continue
        with interval.noting_failure():
            yield from rounds(model)
        at_rounding = max(TRUST.rounding_gap, 10 * presolved.rounding_bound)
        if interval.closed or interval.certificate.gap <= at_rounding:
            return


def _fastest(model: WorkingSet) -> InnerSolver:
    """Interior point costs p^4 a constraint, so with many features it only adds the last digits.

    One of its rounds can cost many times a whole factored solve. So it takes over only once about
    as much has been spent already, or when the loop is half way to giving up.
    """
    presolved, interval = model.presolved, model.interval
    variables = variable_count(presolved.size, presolved.diagonal)
    point_slacks = any(term.point_budgets is not None for term in presolved.losses.values())
    direct = AlternatingDirections() if beyond_conic(presolved.problem) else InteriorPointMethod()
    most = _AFFORDABLE_VARIABLES if point_slacks else _FEW_VARIABLES
    if variables <= (MOST_FACTORISED if presolved.diagonal else most):
        return direct
    # The factored method is slow with point slacks, and ADMM alone holds a diagonal M as a vector.
    first_order = (
        AlternatingDirections() if presolved.diagonal or point_slacks else FactoredMethod()
    )
    earned = model.monitor.iterations * _WORK_PER_ITERATION >= variables**3
    slow = interval.tol < _TIGHT or model.stalled >= DRIVER.struggle
    finishing = earned and slow and interval.certificate.gap < _NEAR
    finishing |= 2 * model.most_stalled >= DRIVER.patience or model.monitor.method == direct.name
    finishing |= earned and presolved.diagonal  # There ADMM can creep on without ever stalling.
    return direct if finishing and variables <= _AFFORDABLE_VARIABLES else first_order

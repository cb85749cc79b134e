"""Solve the full model ever more accurately, until the certificate holds."""

from collections.abc import Iterator

import cvxpy as cp

from ..monitor.candidates import Candidate
from ..monitor.monitor import Monitor
from .engine import FINEST_ACCURACY, Engine
from .model import scaling, write_model


def reference_candidates(monitor: Monitor, engine: Engine) -> Iterator[Candidate]:
    """Yield one candidate for each accuracy."""
    problem = monitor.problem
    basis = scaling(problem)
    model = write_model(problem, basis, vector=problem.diagonal)
    programme = cp.Problem(model.objective, model.constraints)
    accuracy = min(monitor.options.tol, 1e-2) / 3
    while True:
        engine.solve(programme, accuracy, monitor)
        multipliers = [None if each is None else each.dual_value for each in model.inequalities]
        yield basis @ model.symbol.value() @ basis.T, multipliers
        if accuracy <= FINEST_ACCURACY or engine.name not in ("CLARABEL", "SCS", "OSQP"):
            return
        # SCS and OSQP go on from where they stopped; Clarabel starts again.
        accuracy /= 100 if engine.name == "CLARABEL" else 10

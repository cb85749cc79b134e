"""Solve the full model ever more accurately, until the certificate holds."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from ..monitor.candidates import Candidate
from ..monitor.monitor import Ledger
from .engine import FINEST_ACCURACY, Engine
from .model import scaling, write_model


def reference_candidates(ledger: Ledger, engine: Engine) -> Iterator[Candidate]:
    """Yield one candidate for each accuracy."""
    problem = ledger.problem
    basis = scaling(problem)
    model = write_model(problem, basis, vector=problem.diagonal)
    programme = cp.Problem(model.objective, model.constraints)
    accuracy = min(ledger.options.tol, 1e-2) / 3
    while True:
        engine.solve(programme, accuracy, ledger)
        value = np.asarray(model.variable.value)
        value = np.diag(value) if problem.diagonal else value
        multipliers = [None if rows is None else rows.dual_value for rows in model.row_constraints]
        yield basis @ value @ basis.T, multipliers
        if accuracy <= FINEST_ACCURACY or engine.name not in ("CLARABEL", "SCS", "OSQP"):
            return
        # SCS and OSQP go on from where they stopped; Clarabel starts again.
        accuracy /= 100 if engine.name == "CLARABEL" else 10

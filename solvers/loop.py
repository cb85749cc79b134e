"""The working-set loop: scan, choose rows, solve the small problem, certify, repeat."""

import numpy as np

from ..problems.arrays import Floats
from ..problems.memory import require_memory
from ..problems.psd import diagonal_factor, positive_factor
from ..problems.scan.sampling import Sampling
from ..problems.survey import survey
from ..problems.terms import folds
from .dual import Multipliers
from .ledger import Ledger, Stop
from .normal_matrix import variable_count
from .presolve import Frame, presolve
from .result import Status
from .start import cold_start
from .subproblem import InnerSolver
from .working_set import Point, WorkingSet, choose_rows
import os
K = dict(hl0=0.07, hl=0.3, damp=1., acc=0.03, mx=0.4, dbg=0, cap=1, gd=3, fin=0.3, pr=0.01, slack=0.0, keepall=0, good=0.6, poor=0.1, down=4, up=4)


def visit(frame, ledger, factor, capacity, half_life) -> Point:
    with ledger.timing("scan"):
        at = frame.embed(factor)
        surveys = {}
        for place, term in frame.problem._losses.items():
            cap = capacity if folds(term) else int(min(K['mx'] * capacity, 50 + 4 * frame.size**2))
            surveys[place] = survey(term, at, Sampling(cap, half_life, ledger.rounds), ledger.workers)
        whole = frame.basis @ at.factor
        objective = frame.problem._regulariser(whole) + sum(s.loss for s in surveys.values())
    ledger.offer_metric(objective, whole)
    return Point(factor, at, objective, surveys, half_life)


def run_loop(route, ledger: Ledger, working_set=True) -> None:
    problem, tol = ledger.problem, ledger.options.tol
    with ledger.timing("setup"):
        frame = presolve(problem)
        factor = cold_start(frame)
    variables = variable_count(frame.size, problem.diagonal)
    inner = route(frame, tol)
    capacity = int(K['cap'] * inner.capacity(frame.size, variables))
    point = visit(frame, ledger, factor, capacity, K['hl0'])
    earlier = {}
    theta = K['damp']
    progress = 1.0
    while not ledger.solved:
        gap = min(ledger.certificate.gap, 1.0)
        with ledger.timing("setup"):
            blocks = {k: choose_rows(frame, point, k, earlier.get(k)) for k in problem._losses}
            chosen = WorkingSet(frame, point, blocks, theta * min(1, K['gd'] * gap))
        accuracy = max(K['acc'] * min(gap, progress), K['fin'] * tol)
        with ledger.timing("solve"):
            found = inner.minimise(chosen.small, chosen.start, accuracy, ledger)
        with ledger.timing("certify"):
            factor, bound, dual = chosen.accept(found)
            ledger.offer_bound(bound, dual)
        if not ledger.solved:
            small = chosen.small
            M0, M1 = chosen.start.factor @ chosen.start.factor.T, found.factor @ found.factor.T
            before, after = small.residuals(M0), small.residuals(M1)
            predicted = (small.value(M0, before) - small.value(M1, after)) * chosen.scale
            step = float(np.mean(np.minimum(np.abs(after - before) / small.sizes, 1)))
            half_life = min(K['hl'] * step, K['hl0'])
            new = visit(frame, ledger, factor, capacity, half_life)
            actual = point.objective - new.objective
            progress = max(abs(predicted) / point.objective, K['pr'] * progress)
            if K['dbg']:
                print(f"   theta {theta:.2g} step {step:.2g} pred {predicted:.3g} actual {actual:.3g} new {new.objective:.8g} bound {bound:.8g} acc {accuracy:.1g} rank {factor.shape[1]}", [(len(b.indices), f"{b.counts.mean():.1f} cut {point.surveys[k].cutoff:.2g} viol {b.folded.mass if b.folded else 0:.0f}") for k, b in blocks.items()])
            earlier = {}
            for k, b in blocks.items():
                if b.folded is None:
                    keep = b.multipliers > 1e-3 * b.multipliers.max() * min(1, 100*gap) 
                else:
                    keep = (np.abs(b.multipliers - b.caps / 2) < 0.49 * b.caps) & (b.counts == 1)
                indices, values = b.indices[keep], b.multipliers[keep]
                if b.folded is None and actual < -K['slack'] * abs(predicted):
                    indices = np.union1d(b.indices, new.surveys[k].indices) if K['keepall'] else np.union1d(indices, new.surveys[k].indices)
                    values = np.zeros(len(indices)); values[np.searchsorted(indices, b.indices[keep])] = b.multipliers[keep]
                earlier[k] = Multipliers(indices, values)
            if predicted > 0:
                if actual > K['good'] * predicted:
                    theta /= K['down']
                elif actual < K['poor'] * predicted:
                    theta *= K['up']
            if actual >= -K['slack'] * abs(predicted) or predicted <= 0:
                point = new
        ledger.end_round(chosen.count)
        if ledger.rounds > 60:
            raise Stop(Status.INACCURATE, "stall")

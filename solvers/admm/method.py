"""ADMM on a small problem: choose penalties, iterate in batches, and choose them again."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from ...problems.arrays import Floats
from ...problems.clock import clock
from ...problems.psd import diagonal_factor, positive_factor
from ..ipm.cones import _add_congruence
from ..ledger import Ledger
from ..normal_matrix import RowMatrix, cholesky
from ..row_kernels import add_rows
from ..subproblem import Iterate, Subproblem
from .iteration import Operator, State, iterate

K = dict(w=1., wp=0.5, pw=1., rho=1., sig=1., eps=0.3, epw=0., batch=20, retune=60, grow=1.3, gw=1., dbg=0, most=300, cap0=300, cap=8, mem=10, rel=1.6, flo=0.01)


@dataclass(frozen=True)
class AlternatingDirections:
    penalty: float = 1.0
    adaptive: bool = True
    relaxation: float = 1.6
    memory_depth: int = 10

    def capacity(self, size: int, variables: int) -> int:
        return K['cap0'] + K['cap'] * variables

    def memory(self, variables: int, rows: int) -> float:
        return 24.0 * variables**2 + 16.0 * self.memory_depth * rows

    def minimise(self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger) -> Iterate:
        metric, y = start.factor @ start.factor.T, start.multipliers
        levels, points = np.zeros(len(small.budgets)), np.zeros(len(small.point_budgets))
        residuals = small.residuals(metric)
        grouped = np.isfinite(small.budgets)
        levels[grouped] = np.maximum(np.maximum.reduceat(residuals, small.starts[:-1])[grouped], 0)
        error, span, done, most = min(10 * accuracy, 1.), K['retune'], 0, K['most'] / accuracy**0.25
        best, least = (metric, y), np.inf
        while True:
            operator, state, R = self._tune(small, metric, y, levels, points, error, ledger)
            for _ in range(int(span) // K['batch']):
                count = ledger.allowance(K['batch'])
                if count:
                    began, lines = clock(), np.empty((count, 2))
                    iterate(operator, state, K['rel'], lines)
                    ledger.count(began, lines[:, 0], lines[:, 1], self.penalty)
                    done += count
                    metric, y, levels = R @ state.metric @ R.T, state.multipliers.copy(), state.levels
                    points = np.maximum(state.point[len(state.point) - len(points):], 0) / operator.point_roots
                    rows, cone = small.errors(metric, y, levels, points)
                    if rows + cone < least:
                        best, least = (metric, y), rows + cone
                if not count or least <= accuracy or done > most:
                    return Iterate(diagonal_factor(np.diag(best[0])) if small.diagonal else positive_factor(best[0]), best[1])
            if K['dbg']:
                print(f"        it {done} rows {rows:.2g} cone {cone:.2g} res {lines[-1]}")
            error = least
            span *= K['grow']

    def _tune(self, small, metric, y, levels, points, error, ledger):
        d, m = small.size, len(y)
        residuals = small.residuals(metric)
        excess = residuals - levels[small.run_of]
        if len(small.ends):
            excess[-len(small.ends):] -= points[small.ends].sum(axis=1)
        width = K['w'] * min(error, 0.1) ** K['wp'] * small.sizes
        typical = small.typical * np.where(np.isfinite(small.budgets)[small.run_of], K['gw'], 1)
        rates = K['rho'] * self.penalty * typical / width * (K['flo'] * 0 + (1 + np.abs(excess) / width) ** -K['pw'])
        slope = small.gradient(metric) - add_rows(small.geometry, y)
        values, vectors = np.linalg.eigh(metric - d * slope)
        eps = K['eps'] * min(error, 1) ** K['epw']
        w = np.sqrt(d * (np.maximum(values, 0) + eps) / (np.maximum(-values, 0) + eps)) / np.sqrt(K['sig'] * self.penalty)
        R = vectors * np.sqrt(w)
        Ri = (vectors / np.sqrt(w)).T
        scaled = replace(small, X=small.X @ R)
        matrix = RowMatrix(scaled, ledger.workers)
        packing = matrix.packing
        system = matrix.gram(rates)
        _add_congruence(system.T, (R.T * small.stiffness) @ R, packing)
        point_rates = small.point_budgets * self.penalty
        np.einsum("ii->i", system)[:] += np.concatenate([np.ones(len(packing.row)), point_rates])
        inverse = np.triu(lapack.dpotri(cholesky(system, ledger.workers), overwrite_c=True)[0])
        inverse = np.ascontiguousarray(inverse + np.triu(inverse, 1).T)
        cost = np.concatenate([packing.pack(R.T @ (small.cost - small.curvature * small.centre) @ R), small.point_budgets])
        roots = np.sqrt(rates)
        operator = Operator(scaled.geometry, packing, small.rows.offset, small.caps, small.starts, small.budgets, small.ends, rates, roots, np.sqrt(point_rates), cost, inverse)
        S = np.diag(np.maximum(-values, 0) / d * w)
        point = np.concatenate([roots * residuals + y / roots, packing.pack(Ri @ metric @ Ri.T - S), points * operator.point_roots])
        if len(small.ends):
            point[m - len(small.ends):m] -= roots[-len(small.ends):] * points[small.ends].sum(axis=1)
        depth = K['mem']
        state = State(point, levels.copy(), np.zeros(m), np.zeros((d, d)), np.zeros(len(point)), np.zeros(len(point)), np.empty((depth, len(point))), np.empty((depth, len(point))), np.zeros((depth, depth)), np.array([-1.0, np.inf]))
        return operator, state, R

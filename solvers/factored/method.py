"""The method of multipliers on a low-rank factor, minimised by preconditioned L-BFGS."""

import numpy as np
import scipy.linalg

from ...problems.arrays import Floats
from ...problems.clock import clock
from ..ledger import Ledger
from ..row_kernels import add_rows
from ..subproblem import Iterate, Subproblem
from .lagrangian import Evaluation, Lagrangian
from .lbfgs import Memory

K = dict(w=3., wmax=0.3, steps=30, depth=10, most=2., shrink=0.6, bal=1., gw=1., dbg=0, cap0=20000, cap=200, floor=0.03, wmin=0.003)


class FactoredMethod:
    def capacity(self, size: int, variables: int) -> int:
        return K['cap0'] + K['cap'] * size

    def memory(self, variables: int, rows: int) -> float:
        return 0.0

    def minimise(self, small: Subproblem, start: Iterate, accuracy: float, ledger: Ledger) -> Iterate:
        lagrangian = Lagrangian(small, start.multipliers)
        width = min(K['w'] * np.sqrt(accuracy), K['wmax'])
        factor = start.factor
        typical = small.typical * np.where(np.isfinite(small.budgets)[small.run_of], K['gw'], 1)
        slope = None
        for cycle in range(int(K['most'] / accuracy ** 0.25)):
            lagrangian.rates = typical / (width * small.sizes)
            at = lagrangian.evaluate(factor)
            slope = small.gradient(factor @ factor.T) - add_rows(small.geometry, at.multipliers)
            factor = _reshape(factor, slope, small.size, accuracy)
            factor, at = _descend(lagrangian, factor, slope, at, ledger)
            if cycle == 0 and accuracy > 1:
                continue
            lagrangian.multipliers = at.multipliers
            rows, cone = small.errors(factor @ factor.T, at.multipliers, lagrangian.levels, np.empty(0))
            if K['dbg']:
                print(f"        width {width:.2g} rows {rows:.2g} cone {cone:.2g} rank {factor.shape[1]} active {((at.multipliers>0)&(at.multipliers<small.caps)).sum()} it {ledger.iterations} t {clock()-ledger._start:.2f}")
            if rows + cone <= accuracy or not ledger.allowance(1):
                break
            if rows > K['bal'] * cone:
                width = max(width * K['shrink'], K['wmin'])
            elif cone > 10 * rows:
                width = min(width * 1.3, K['wmax'])
        return Iterate(factor, lagrangian.multipliers)


def _reshape(factor, slope, d, accuracy):
    """Drop the columns that are dying, and add ones along which the objective falls."""
    values, vectors = np.linalg.eigh(factor.T @ factor)
    factor = factor @ vectors
    pressure = np.einsum("ia,ia->a", factor, slope @ factor)
    dying = (values < 1e-2 * accuracy * values.sum() / d) 
    factor = factor[:, ~dying]
    if factor.shape[1] < d:
        rest = scipy.linalg.null_space(factor.T) if factor.shape[1] else np.eye(d)
        falls, directions = np.linalg.eigh(rest.T @ slope @ rest)
        new = rest @ directions[:, falls < 0]
        factor = np.hstack([factor, new * np.sqrt(np.minimum(-falls[falls < 0] * d, 1) * 1e-2)])
    return np.ascontiguousarray(factor)


def _descend(lagrangian, factor, slope, at, ledger):
    small = lagrangian.small
    d = small.size
    y = at.multipliers
    active = np.flatnonzero((y > 0) & (y < small.caps))
    stride = max(1, len(active) // (1000 + 10 * d))
    active = active[::stride]
    rows = small.rows.select(active)
    rates = lagrangian.rates[active] * stride
    U, V = small.X[rows.anchor] - small.X[rows.far], small.X[rows.anchor] - small.X[rows.near]
    UF, VF = U @ factor, V @ factor
    if K.get('basis', 1):
        su, sv = np.sqrt(rates * np.square(UF).sum(axis=1)), np.sqrt(rates * np.square(VF).sum(axis=1))
        a, b = U * su[:, None], V * sv[:, None]
        B = 4 * (a.T @ a + b.T @ b) / max(factor.shape[1], 1)
        B += np.eye(d) * (0.02 * np.trace(B) / d + 1 / d)
        falls, basis = scipy.linalg.eigh(slope, B)
        basis /= np.linalg.norm(basis, axis=0)
    else:
        basis = np.linalg.eigh(slope)[1]
    falls = np.einsum("ia,ia->a", basis, slope @ basis)
    UB, VB = U @ basis, V @ basis
    w = rates[:, None]
    H = 4 * (np.square(UB).T @ (w * np.square(UF)) + np.square(VB).T @ (w * np.square(VF)) - 2 * (UB * VB).T @ (w * UF * VF))
    H += 2 * np.abs(falls)[:, None] + K['floor'] / d
    s = small.stiffness[:, None]
    H += 2 * (np.outer((s * basis**2).sum(axis=0), (s * factor**2).sum(axis=0)) + np.square(basis.T @ (s * factor)))
    scale = 1 / np.sqrt(H)

    at = lagrangian.evaluate(factor)
    gradient = scale * (basis.T @ at.gradient)
    memory = Memory(factor.size, K['depth'])
    length = 0.3
    for _ in range(ledger.allowance(K['steps'])):
        began = clock()
        direction = memory.direction(gradient)
        fall = np.vdot(direction, gradient)
        move = basis @ (scale * direction)
        for _ in range(20):
            new = lagrangian.evaluate(factor + length * move)
            if new.value <= at.value + 1e-4 * length * fall:
                break
            length *= np.clip(-fall * length / (2 * (new.value - at.value - fall * length)), 0.1, 0.5)
        else:
            break
        changed = scale * (basis.T @ new.gradient)
        memory.add(length * direction, changed - gradient)
        factor, at, gradient, length = factor + length * move, new, changed, 1.0
        ledger.count(began, np.zeros(1), np.zeros(1), 0.0)
    return factor, at

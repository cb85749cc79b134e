"""The constraints' side of the Newton system, where slacks are eliminated in closed form.

Constraint k reads <A_k, M> + (its group's level) + (point slacks) + excess_k - room_k = offset_k.
The non-negative variables are stacked as primal = (room, excess, levels, point slacks) and
dual = (y, bounds - y, unspent group budgets, unspent point budgets). The point slacks couple the
constraints, so they stay in the linear system beside M.
"""

import numpy as np

from ...problems.support.arrays import Floats
from ..models.settings import INTERIOR
from ..models.subproblem import Subproblem


class Slacks:
    """The (2, count) primal and dual variables. They start feasible, and centred on `barrier`."""

    def __init__(self, small: Subproblem, residuals: Floats, barrier: float):
        self._small, self._shared, m = small, small.point_slacks, len(residuals)
        groups, prices = len(small.budgets), self._shared.budgets
        self._grouped = grouped = np.flatnonzero(small.grouped)
        self._levels = slice(2 * m, 2 * m + len(grouped))
        self._m, self._points = m, slice(self._levels.stop, None)
        self._prices = np.concatenate([small.bounds, small.budgets[grouped], prices])
        self._level_of = np.zeros(groups)
        # The barrier is weighted, so that a long group drowns neither the cone nor a short one.
        roots = np.sqrt(small.lengths)
        own = min(INTERIOR.cone_share * small.size, m) / roots.sum() / roots
        each = own[small.group_of]
        self.shares = np.concatenate([each, each, own[grouped], np.full(len(prices), own[-1])])
        # A maximum's multipliers should about spend its budget. That takes a lead of 1 if a single
        # constraint is near the top, and of the group's length if all are.
        lead = own * np.where(small.maximal[small.starts[:-1]], roots, 1.0)
        levels = small.epigraph(residuals) + lead * barrier / small.budgets
        points = self._shared.covering(residuals) + INTERIOR.point_slack * small.sizes[-1]
        excess, pad = small.excess(residuals, levels, points), barrier * each / small.bounds
        # This is the smaller of room and excess, in a form that does not cancel.
        less = pad + 2 * pad**2 / (np.hypot(excess, 2 * pad) + np.abs(excess))
        both = less + np.maximum([-excess, excess], 0)
        primal = np.concatenate([*both, levels[grouped], points])
        self.point = np.array([primal, barrier * self.shares / primal])
        self.multipliers, self._residuals = self.point[1, :m], residuals

    def measure(self) -> tuple[float, float, float]:
        """Note what the equations lack; return the gap, and what each side's lack may cost."""
        (primal, dual), m, residuals = self.point, self._m, self._residuals
        self._lack = residuals + primal[:m] - primal[m : 2 * m] - self._spread(primal[self._levels])
        self._shared.subtract(primal[self._points], self._lack)
        self._unspent = self._prices - dual[m:] - self._spent(self.multipliers)
        return primal @ dual, np.abs(self._lack) @ dual[:m], np.abs(self._unspent) @ primal[m:]

    def weigh(self) -> tuple[Floats, Floats, Floats]:
        """Return the linear system's weights, its groups' shifts, and its point slacks' diagonal.

        A group's shift is the share of its mean constraint that eliminating its level removes.
        """
        m, self._ratios = self._m, self.point[0] / self.point[1]
        self._weights = 1 / (self._ratios[:m] + self._ratios[m : 2 * m])
        own, shifts = 1 / self._ratios[self._levels], np.zeros(len(self._level_of))
        self._pivots = own + self._totals(self._weights)
        shifts[self._grouped] = 1 - np.sqrt(own / self._pivots)
        return self._weights, shifts, 1 / self._ratios[self._points]

    def eliminate(self, products: Floats) -> tuple[Floats, Floats]:
        """Aim to change each product of a primal and a dual variable by so much.

        Return the step of y if M and the point slacks stay, and the point slacks' right side.
        """
        m, self._free = self._m, products / self.point[1]
        # Each primal variable past the rooms moves by this, plus its ratio times what y spends.
        self._idle = self._free[m:] - self._ratios[m:] * self._unspent
        self._needed = self._lack + self._free[:m] - self._idle[:m]
        self._pressure = self._idle[m:] / self._ratios[2 * m :]
        step, levels = self._multipliers_step(self._needed)
        return step, self._pressure[len(levels) :] + self._shared.totals(step)

    def step(self, moves: Floats, points: Floats) -> Floats:
        """Return the (2, count) step, given that of each <A_k, M> and of the point slacks."""
        step = np.empty(self.point.shape)
        m, primal, dual, self._moves = self._m, step[0], step[1], moves
        needed = self._shared.subtract(points, self._needed - moves)
        dual[:m], levels = self._multipliers_step(needed)
        dual[m:] = self._unspent - self._spent(dual[:m])
        np.subtract(self._free, self._ratios * dual, out=primal)
        # A level's ratio is huge, so its own step is known better than its dual's.
        primal[self._levels], primal[self._points] = levels, points
        dual[self._levels] = (self._free[self._levels] - levels) / self._ratios[self._levels]
        return step

    def blocking(self, step: Floats, overrun: tuple[bool, bool]) -> list[float]:
        """Return the reciprocals of the longest primal and dual steps that stay non-negative.

        A short step may overrun a few constraints: among thousands some always cross their kink
        early, and to wait for each would take an iteration.
        """
        rates, edge = step / self.point, 2 * self._m
        outliers = min(self._m // INTERIOR.constraints_per_overrun, INTERIOR.most_overruns)
        worst = [-least for least in rates.min(axis=1).tolist()]
        for side in (0, 1):
            if overrun[side] and outliers and worst[side] > INTERIOR.short_step:
                rates[side, :edge].partition(outliers)
                usual = min(rates[side, outliers], -INTERIOR.short_step)
                worst[side] = -rates[side, edge:].min(initial=usual)
        return worst

    def move(self, step: Floats, lengths: Floats, least: float) -> None:
        """Take the last step, but let no constraint's variable fall under this share of itself."""
        point, floor, m = self.point, least * self.point, self._m
        point += lengths[:, None] * step
        self._residuals = self._residuals - lengths[0] * self._moves
        # These repairs keep a constraint's equation, and the sum of y and bounds - y.
        short = np.maximum(floor - point, 0)
        lift = np.maximum(short[0, :m], short[0, m : 2 * m])
        shift = short[1, :m] - short[1, m : 2 * m]
        point[:, :m] += lift, shift
        point[:, m : 2 * m] += lift, -shift
        np.maximum(point, floor, out=point)

    def _multipliers_step(self, needed: Floats) -> tuple[Floats, Floats]:
        """Return the steps of y and of the levels that make up what each constraint needs."""
        step = self._weights * needed
        levels = (self._pressure[: len(self._pivots)] + self._totals(step)) / self._pivots
        return step - self._weights * self._spread(levels), levels

    def _spread(self, levels: Floats) -> Floats:
        """Return the level of each constraint's group."""
        self._level_of[self._grouped] = levels
        return self._level_of.repeat(self._small.lengths)

    def _totals(self, values: Floats) -> Floats:
        """Return the sum over each group that has a level."""
        return np.add.reduceat(values, self._small.starts[:-1])[self._grouped]

    def _spent(self, multipliers: Floats) -> Floats:
        """Return what the multipliers take from each bound and budget."""
        totals = self._totals(multipliers), self._shared.totals(multipliers)
        return np.concatenate([multipliers, *totals])

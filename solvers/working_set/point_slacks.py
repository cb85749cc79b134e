"""The slacks that a small problem's last constraints share, one for each of their points."""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.terms.slack_programme import share_budgets
from .block import Block


class PointSlacks(NamedTuple):
    """The last `len(ends)` constraints each use the two slacks that `ends` names."""

    ends: Ints  # (shared constraints, 2)
    budgets: Floats  # The price of each slack

    @classmethod
    def of(cls, blocks: list[Block], scale: float) -> "PointSlacks":
        ends, budgets = np.empty((0, 2), np.int64), np.empty(0)
        for block in blocks:
            if block.term.point_budgets is not None:
                pairs = np.column_stack([block.constraints.anchor, block.constraints.far])
                points, local = np.unique(pairs, return_inverse=True)
                ends = np.vstack([ends, local.reshape(-1, 2) + len(budgets)])
                budgets = np.concatenate(
                    [budgets, np.minimum(block.term.point_budgets[points], block.cap)]
                )
        return cls(ends, budgets / scale)

    def subtract(self, slacks: Floats, residuals: Floats) -> Floats:
        """Take each constraint's two slacks off its residual, in place."""
        if len(self.ends):
            residuals[-len(self.ends) :] -= slacks[self.ends].sum(axis=1)
        return residuals

    def covering(self, residuals: Floats) -> Floats:
        """Return feasible slacks: half of each point's largest residual."""
        slacks = np.zeros(len(self.budgets))
        for end in self.ends.T if len(slacks) else ():
            np.maximum.at(slacks, end, residuals[-len(end) :] / 2)
        return slacks

    def affordable(self, multipliers: Floats) -> Floats:
        """Scale the multipliers so that no point overspends."""
        if not len(self.ends):
            return multipliers
        own, shared = np.split(multipliers, [-len(self.ends)])
        return np.append(own, share_budgets(shared, self.ends[:, 0], self.ends[:, 1], self.budgets))

"""Where a margin is all but hard, a tiny violation costs more than stretching M past it."""

import numpy as np

from ..presolve.presolved import Presolved
from .block import Block, Evaluation

_CLEARANCE = 0.01  # Of the tolerance, so that the constraints still hold once M is rounded


def clearance(tol: float) -> float:
    """Return the multiple of M that takes it off the kinks, at a small part of the tolerance."""
    return 1 + _CLEARANCE * min(tol, 1e-2)


def needs_clearance(blocks: list[Block]) -> bool:
    """Whether some margin is all but hard, and no upper bound on a distance resists a stretch."""
    capped = any(block.cap < block.bounds.min(initial=np.inf) for block in blocks)
    return capped and not any((block.constraints.offset < 0).any() for block in blocks)


def stretch_past_margins(presolved: Presolved, scanned: Evaluation, tol: float) -> float:
    """Return the multiple of M that meets every such margin, or 1 if that would not pay."""
    objective, stretch, saved = presolved.objective, 1.0, 0.0
    for place, term in presolved.losses.items():
        found = scanned.scans[place]
        # A margin is all but hard if one constraint that misses it outweighs all the other terms.
        if found.loss and term.bound.max() * objective.margin > scanned.objective - found.loss:
            constraints = term.rows.take(found.indices)
            offsets, residuals = constraints.offset, constraints.residuals(scanned.at.Z)
            offsets, residuals = offsets[residuals > 0], residuals[residuals > 0]
            if len(offsets) and (residuals < offsets).all():
                stretch = max(stretch, float((offsets / (offsets - residuals)).max()))
                saved += found.loss
    stretch *= clearance(tol)
    # A penalty grows with the square of the multiple, at most.
    return stretch if (stretch**2 - 1) * (scanned.objective - saved) < saved else 1.0

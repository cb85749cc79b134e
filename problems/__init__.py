"""What to solve: builders, the terms that they assemble, and diagnostics."""

from .builders import from_pairs, from_triplets, lmml, lmnn, margin_ratio
from .builders.metric_transfer import transfer
from .measures import diagnostics, transfer_bounds
from .problem import Problem
from .rows import AllPairs, Impostors, Pairs, Triplets
from .terms import Frobenius, Hinge, Largest, Linear, PointSlack

__all__ = [
    "AllPairs",
    "Frobenius",
    "Hinge",
    "Impostors",
    "Largest",
    "Linear",
    "Pairs",
    "PointSlack",
    "Problem",
    "Triplets",
    "diagnostics",
    "from_pairs",
    "from_triplets",
    "lmml",
    "lmnn",
    "margin_ratio",
    "transfer",
    "transfer_bounds",
]

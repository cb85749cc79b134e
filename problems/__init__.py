"""What to solve: builders, the terms that they assemble, and diagnostics."""

from .builders.comparisons import from_pairs, from_triplets
from .builders.large_margin import lmml, lmnn
from .builders.margin_ratio import margin_ratio
from .builders.metric_transfer import transfer
from .builders.soft_lmnn import soft_lmnn
from .measures import diagnostics, transfer_bounds
from .problem import Problem
from .rows import AllPairs, Impostors, Pairs, Triplets
from .terms import Frobenius, Hinge, Largest, Linear, PointSlack, Term
from .terms.logdet import LogDet
from .terms.softmax import Softmax

__all__ = [
    "AllPairs",
    "Frobenius",
    "Hinge",
    "Impostors",
    "Largest",
    "Linear",
    "LogDet",
    "Pairs",
    "PointSlack",
    "Problem",
    "Softmax",
    "Term",
    "Triplets",
    "diagnostics",
    "from_pairs",
    "from_triplets",
    "lmml",
    "lmnn",
    "margin_ratio",
    "soft_lmnn",
    "transfer",
    "transfer_bounds",
]

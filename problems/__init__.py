"""What to solve: builders, the terms that they assemble, and diagnostics."""

from .builders.comparisons import from_pairs, from_triplets
from .builders.itml import itml
from .builders.large_margin import lmml, lmnn
from .builders.lsml import lsml
from .builders.margin_ratio import margin_ratio
from .builders.metric_transfer import transfer
from .builders.mmc import mmc
from .builders.retrieval import retrieval
from .builders.soft_lmnn import soft_lmnn
from .builders.soft_tuples import soft_pairs, soft_triplets
from .measures import diagnostics, transfer_bounds
from .problem import Problem
from .rows import AllPairs, ConstraintSet, Impostors, Pairs, Triplets
from .terms import Frobenius, Hinge, Largest, Linear, PointSlack, Term
from .terms.logdet import LogDet
from .terms.softmax import Softmax
from .terms.tuples.smooth import Smooth

__all__ = [
    "AllPairs",
    "ConstraintSet",
    "Frobenius",
    "Hinge",
    "Impostors",
    "Largest",
    "Linear",
    "LogDet",
    "Pairs",
    "PointSlack",
    "Problem",
    "Smooth",
    "Softmax",
    "Term",
    "Triplets",
    "diagnostics",
    "from_pairs",
    "from_triplets",
    "itml",
    "lmml",
    "lmnn",
    "lsml",
    "margin_ratio",
    "mmc",
    "retrieval",
    "soft_lmnn",
    "soft_pairs",
    "soft_triplets",
    "transfer",
    "transfer_bounds",
]

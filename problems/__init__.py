"""What to solve: builders, the terms that they assemble, and diagnostics."""

from .builders.large_margin import lmml, lmnn
from .builders.logdet_tuples import itml, lsml, sdml
from .builders.margin_ratio import margin_ratio
from .builders.metric_transfer import transfer
from .builders.mmc import mmc
from .builders.retrieval import retrieval
from .builders.soft_lmnn import soft_lmnn, sparse_lmnn
from .builders.soft_tuples import soft_pairs, soft_triplets
from .builders.tuples import from_pairs, from_triplets
from .maps.affine import Affine
from .maps.entries import Entries
from .measures import diagnostics, transfer_bounds
from .problem import Problem
from .rows import AllPairs, Impostors, Pairs, Triplets
from .terms import Frobenius, Hinge, Largest, Linear, PointSlack, Term
from .terms.hard import Hard
from .terms.l1 import L1, GroupLasso
from .terms.logdet import LogDet
from .terms.matrix_loss import MatrixLoss
from .terms.matrix_term import MatrixTerm
from .terms.piecewise_linear import ConstraintSet
from .terms.smooth import Smooth
from .terms.softmax import Softmax

__all__ = [
    "L1",
    "Affine",
    "AllPairs",
    "ConstraintSet",
    "Entries",
    "Frobenius",
    "GroupLasso",
    "Hard",
    "Hinge",
    "Impostors",
    "Largest",
    "Linear",
    "LogDet",
    "MatrixLoss",
    "MatrixTerm",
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
    "sdml",
    "soft_lmnn",
    "soft_pairs",
    "soft_triplets",
    "sparse_lmnn",
    "transfer",
    "transfer_bounds",
]

"""The estimators that learn from pairs, triplets and quadruplets."""

from .orderings import LSML, TripletMetric
from .pairs import ITML, MMC, SDML, PairMetric
from .supervised import Supervised

__all__ = ["ITML", "LSML", "MMC", "SDML", "PairMetric", "Supervised", "TripletMetric"]

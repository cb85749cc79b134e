"""The classifiers of Dong (2018), chapters 3 to 5: local methods, with no certificate."""

from .local import LocalMetricClassifier
from .mlie import MLIEClassifier, SmoothMLIEClassifier

__all__ = ["LocalMetricClassifier", "MLIEClassifier", "SmoothMLIEClassifier"]

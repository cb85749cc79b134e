"""Metric learners and classifiers with scikit-learn's interface."""

from .nonconvex import LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier

__all__ = ["LocalMetricClassifier", "MLIEClassifier", "SmoothMLIEClassifier"]

"""Metric learners and classifiers with scikit-learn's interface."""

from marginratio import migrations, pickles

from .large_margin import LMML, LMNN
from .lipschitz import LipschitzClassifier
from .margin_ratio import MarginRatio, MarginRatioCV
from .nonconvex import LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier
from .retrieval import RetrievalAdapter
from .selector import MetricSelector
from .soft_lmnn import SoftLMNN, SoftLMNNCV
from .transfer import MetricTransfer
from .tuples import ITML, LSML, MMC, SDML, PairMetric, Supervised, TripletMetric

__all__ = [
    "ITML",
    "LMML",
    "LMNN",
    "LSML",
    "MMC",
    "SDML",
    "LipschitzClassifier",
    "LocalMetricClassifier",
    "MLIEClassifier",
    "MarginRatio",
    "MarginRatioCV",
    "MetricSelector",
    "MetricTransfer",
    "PairMetric",
    "RetrievalAdapter",
    "SmoothMLIEClassifier",
    "SoftLMNN",
    "SoftLMNNCV",
    "Supervised",
    "TripletMetric",
]

pickles.publish(__name__)
migrations.install_estimators()

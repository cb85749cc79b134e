"""Put a learned metric in front of a nearest-neighbour classifier."""

from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from marginratio.estimators import LMNN, MetricTransfer

X, y = load_wine(return_X_y=True)
metrics = {"Euclidean": "passthrough", "LMNN": LMNN(), "MetricTransfer": MetricTransfer()}
for name, metric in metrics.items():
    model = make_pipeline(StandardScaler(), metric, KNeighborsClassifier(3))
    print(f"{name:15} {cross_val_score(model, X, y, cv=3).mean():.3f}")

"""Another library's estimator, with `solve` as its backend: a metric for regression."""

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_friedman1
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

import marginratio as mr


class RegressionMetric(TransformerMixin, BaseEstimator):
    """Of two random rows, the one with the closer target value should be the nearer."""

    def __init__(self, n_triplets=2000, loss_weight=1.0, random_state=0):
        self.n_triplets = n_triplets
        self.loss_weight = loss_weight
        self.random_state = random_state

    def fit(self, X, y):
        X, y = validate_data(self, X, y, y_numeric=True)
        random = np.random.default_rng(self.random_state)
        triplets = random.integers(len(X), size=(self.n_triplets, 3))
        anchor, first, second = y[triplets.T]
        backwards = np.abs(anchor - first) > np.abs(anchor - second)
        triplets[backwards] = triplets[backwards][:, [0, 2, 1]]
        self.result_ = mr.solve(
            mr.problems.from_triplets(X, triplets, loss_weight=self.loss_weight)
        )
        return self

    def transform(self, X):
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.result_.components.T


# Five of the ten features are noise.
X, y = make_friedman1(300, random_state=0)
for name, metric in {"Euclidean": "passthrough", "learned": RegressionMetric()}.items():
    model = make_pipeline(metric, KNeighborsRegressor())
    print(f"{name:10} R^2 = {cross_val_score(model, X, y, cv=3).mean():.2f}")

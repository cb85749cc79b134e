"""Dong's (2018) Tables 3.5, 4.2 and 5.1, and the fit times of the same three models."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.common import load, markdown_table, standardize, timed
from marginratio import DataWarning
from marginratio.estimators import LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier

SEEDS = range(10)  # Settings are chosen on other splits, with seeds from 1000.
LARGEST_SHORTFALL = 3.0

MODELS = {"local": LocalMetricClassifier, "MLIE": MLIEClassifier, "smooth": SmoothMLIEClassifier}

# Accuracy in percent. The thesis also lists Pima, which is diabetes again.
PUBLISHED = pd.DataFrame.from_dict(
    {
        "australian": (84.78, 84.71, 85.52),
        "cancer": (97.15, 96.18, 96.98),
        "diabetes": (75.19, 73.42, 75.22),
        "fourclass": (79.71, 77.02, 74.53),
        "german": (72.45, 73.63, 73.03),
        "haberman": (74.06, 72.56, 72.35),
        "heart": (81.66, 80.83, 82.31),
        "ilpd": (69.27, 69.63, 69.12),
        "liver": (65.28, 61.44, 66.66),
        "voting": (95.74, 94.91, 95.11),
        "wdbc": (97.28, 95.17, 97.63),
    },
    orient="index",
    columns=list(MODELS),
)


class NearestPerClass(ClassifierMixin, BaseEstimator):
    """The local model's rule with nothing learned: the mean of 10 Euclidean distances per class."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "NearestPerClass":
        self.classes_ = np.unique(y)
        self.members_ = [X[y == label] for label in self.classes_]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        nearest = [np.sort(pairwise_distances(X, rows))[:, :10] for rows in self.members_]
        return self.classes_[np.mean(nearest, axis=2).argmin(axis=0)]


OURS = {name: model(standardize=False) for name, model in MODELS.items()}
PUBLISHED_SCHEDULE = {
    name: MODELS[name](standardize=False, schedule="published") for name in ("MLIE", "smooth")
}
BASELINES = {
    "1-NN": KNeighborsClassifier(1),
    "10-NN": KNeighborsClassifier(10),
    "10 per class": NearestPerClass(),
    "logistic": LogisticRegression(),
}


def accuracy(estimator: BaseEstimator, X: np.ndarray, y: np.ndarray, seed: int) -> float:
    """Return the test accuracy in percent on one random 60/40 split."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=0.6, random_state=seed)
    # A map that shrinks to zero predicts the larger class, and is scored like any other.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return 100 * clone(estimator).fit(X_train, y_train).score(X_test, y_test)


def mean_accuracies(data: Path, estimators: dict[str, BaseEstimator]) -> pd.DataFrame:
    """Follow the thesis: standardise each whole set, and scale every row to norm 1."""
    table = pd.DataFrame(index=PUBLISHED.index, columns=list(estimators), dtype=float)
    for name in table.index:
        X, y = load(data, name)
        X = normalize(standardize(X))
        for label, estimator in estimators.items():
            table.loc[name, label] = np.mean([accuracy(estimator, X, y, seed) for seed in SEEDS])
    return table


def print_accuracies(title: str, columns: dict[str, pd.Series]) -> None:
    table = pd.DataFrame(columns)
    table.loc["**mean**"] = table.mean()
    rows = table.map("{:.2f}".format).itertuples()
    print(f"### {title}\n\n{markdown_table(['set', *columns], rows)}\n", flush=True)


def criterion_holds(name: str, ours: pd.Series) -> bool:
    """Say whether the mean is at least the published one, with no set far below."""
    lead = ours - PUBLISHED[name]
    holds = bool(lead.mean() >= 0 and lead.min() >= -LARGEST_SHORTFALL)
    print(
        f"- {name}: the criterion {'holds' if holds else 'FAILS'}. Against the thesis the mean is "
        f"{lead.mean():+.2f}, and the worst set, {lead.idxmin()}, is {lead.min():+.2f}."
    )
    return holds


def print_fit_times(data: Path) -> None:
    """Time the defaults on all the raw rows, and score them on one split."""
    estimators = {name: model() for name, model in MODELS.items()}
    estimators["1-NN"] = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
    rows = []
    for name in ("german", "letter"):
        X, y = load(data, name)
        title = f"{name} ({len(X):,} x {X.shape[1]})"
        for label, estimator in estimators.items():
            score = accuracy(estimator, X, y, SEEDS[0])  # First, so that compiling is not timed.
            seconds, _ = timed(partial(estimator.fit, X, y))
            rows.append((title, label, f"{seconds:.2f}", f"{score:.1f}"))
    header = ("set", "model", "seconds to fit all rows", "accuracy on one 60/40 split")
    print(f"\n### Fit times\n\n{markdown_table(header, rows)}\n")


def run(data: Path) -> bool:
    """Print the tables, and return whether all three models meet the criterion."""
    ours, scheduled, baselines = (
        mean_accuracies(data, estimators) for estimators in (OURS, PUBLISHED_SCHEDULE, BASELINES)
    )
    columns = {}
    for name in MODELS:
        columns |= {f"{name}, Dong": PUBLISHED[name], f"{name}, ours": ours[name]}
    print_accuracies("Dong's Tables 3.5, 4.2 and 5.1", columns | dict(baselines.items()))
    columns = {}
    for name in PUBLISHED_SCHEDULE:
        columns |= {f"{name}, Dong": PUBLISHED[name], f"{name}, ours": scheduled[name]}
    print_accuracies("The published schedule", columns)
    outcomes = [criterion_holds(name, ours[name]) for name in MODELS]
    print_fit_times(data)
    return all(outcomes)

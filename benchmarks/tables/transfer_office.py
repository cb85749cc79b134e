"""Perrot and Habrard's (2015) table on Office-Caltech, on the splits of Hoffman et al. (2013)."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import marginratio as mr
from benchmarks.common import load, standardize
from benchmarks.tables.scoring import Split, print_beside_published, verdict

DOMAINS = {"A": "amazon", "C": "caltech", "D": "dslr", "W": "webcam"}
LARGEST_DIFFERENCE = 1.0

PUBLISHED = pd.DataFrame.from_dict(
    {
        "A>C": (31.92, 32.65, 34.66, 32.93),
        "A>D": (53.31, 54.69, 54.72, 51.54),
        "A>W": (66.25, 67.11, 67.62, 64.09),
        "C>A": (47.28, 50.15, 50.36, 49.89),
        "C>D": (54.17, 56.77, 57.44, 53.78),
        "C>W": (65.06, 64.64, 65.11, 64.00),
        "D>A": (47.81, 49.48, 49.67, 49.11),
        "D>C": (32.22, 32.90, 33.84, 32.99),
        "D>W": (66.19, 65.57, 69.72, 66.38),
        "W>A": (48.25, 50.80, 50.92, 50.16),
        "W>C": (30.74, 31.54, 32.64, 31.40),
        "W>D": (54.84, 57.17, 61.14, 56.85),
    },
    orient="index",
    columns=["1-NN", "beta Sigma^-1", "beta LMNN", "beta ITML"],
)

Rows = tuple[np.ndarray, np.ndarray]


def load_domain(data: Path, domain: str) -> Rows:
    X, y = load(data, f"office_{domain}")
    return standardize(normalize(X)), y


def itml_on_all_pairs(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    first, second = np.triu_indices(len(y), 1)
    problem = mr.problems.itml(X, np.column_stack([first, second]), y[first] == y[second])
    return mr.solve(problem).metric


def one_split(source: Rows, target: Rows, labelled: np.ndarray) -> dict[str, float]:
    """Learn source metrics on the drawn source rows, and adapt them to the labelled targets."""
    (X_source, y_source), (X, y) = source, target
    pca = PCA(20, svd_solver="arpack", random_state=0).fit(np.vstack([X_source, X]))
    X_source, X = pca.transform(X_source), pca.transform(X)
    split = Split(X[labelled], np.delete(X, labelled, 0), y[labelled], np.delete(y, labelled))
    priors = {
        "beta Sigma^-1": np.linalg.inv(np.cov(X_source.T)),
        "beta LMNN": mr.solve(mr.problems.lmnn(X_source, y_source)).metric,
        "beta ITML": itml_on_all_pairs(X_source, y_source),
        "beta I": None,
    }
    scores = {"1-NN": split.accuracy()}
    for name, prior in priors.items():
        problem = mr.problems.transfer(split.X, split.y, prior=prior, rule="published")
        scores[name] = split.accuracy(mr.solve(problem))
    return scores


def run(data: Path) -> bool:
    """Print the table, and return whether the 12-task means are close to the published."""
    domains = {letter: load_domain(data, name) for letter, name in DOMAINS.items()}
    draws = pd.read_csv(Path(data) / "office_splits.csv.gz")
    scores = {}
    for (source, target, number), drawn in draws.groupby(["source", "target", "split"]):
        known, labelled = (drawn.row[drawn.domain == k].to_numpy() for k in ("source", "target"))
        X, y = domains[source]
        task = f"{source}>{target}"
        scores[task, number] = one_split((X[known], y[known]), domains[target], labelled)
    ours = pd.DataFrame(scores).T.groupby(level=0).mean()
    print_beside_published("Perrot and Habrard, Office-Caltech", ours, PUBLISHED)
    lead = (ours - PUBLISHED)[PUBLISHED.columns[1:]].mean()
    listed = ", ".join(f"{points:+.2f} for {name}" for name, points in lead.items())
    return verdict(
        lead.abs().max() <= LARGEST_DIFFERENCE, f"against the paper the mean is {listed}"
    )

"""Perrot and Habrard's (2015) table on four UCI sets."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale

import marginratio as mr
from benchmarks.common import load
from benchmarks.tables.scoring import Split, print_beside_published, verdict

SEEDS = range(20)
LARGEST_DIFFERENCE = 2.0
EXEMPT = ("wine", "Sigma^-1")

# The paper calls the first three Breast, Pima and Scale.
PUBLISHED = pd.DataFrame.from_dict(
    {
        "cancer": (95.31, 96.06, 95.75, 95.71, 94.76),
        "diabetes": (67.92, 67.87, 67.54, 68.37, 66.31),
        "balance": (78.73, 80.98, 80.82, 81.35, 80.88),
        "wine": (93.40, 95.42, 95.07, 94.31, 80.56),
    },
    orient="index",
    columns=["1-NN", "beta I", "I", "beta Sigma^-1", "Sigma^-1"],
)


def one_split(split: Split) -> dict[str, float]:
    def accuracy(**arguments: object) -> float:
        problem = mr.problems.transfer(split.X, split.y, **arguments)
        return split.accuracy(mr.solve(problem, tol=1e-6))

    scores = {"1-NN": split.accuracy()}
    for name, prior in (("I", None), ("Sigma^-1", np.linalg.inv(np.cov(split.X.T)))):
        scores[f"beta {name}"] = accuracy(prior=prior, rule="published")
        scores[name] = accuracy(prior=prior, rule="published", beta=1.0)
    return scores | {"default rule": accuracy()}


def mean_accuracies(X: np.ndarray, y: np.ndarray) -> pd.Series:
    X = minmax_scale(X, (-1, 1))
    splits = (train_test_split(X, y, train_size=0.2, stratify=y, random_state=k) for k in SEEDS)
    return pd.DataFrame([one_split(Split(*parts)) for parts in splits]).mean()


def run(data: Path) -> bool:
    """Print the table, and return whether every cell but one is close to the published."""
    ours = pd.DataFrame({name: mean_accuracies(*load(data, name)) for name in PUBLISHED.index}).T
    print_beside_published("Perrot and Habrard, UCI", ours, PUBLISHED)
    lead = (ours[PUBLISHED.columns] - PUBLISHED).stack().drop(EXEMPT)
    farthest = lead.abs().idxmax()
    return verdict(
        abs(lead[farthest]) <= LARGEST_DIFFERENCE,
        f"{' '.join(EXEMPT)} aside, the farthest cell, {' '.join(farthest)}, "
        f"is {lead[farthest]:+.2f} from the paper's",
    )

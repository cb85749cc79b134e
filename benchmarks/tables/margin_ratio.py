"""Dong's (2018) Table 2.1: both margin ratios, solved exactly and by the published ADMM."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import marginratio as mr
from benchmarks.common import load, standardize
from benchmarks.tables.scoring import Split, print_beside_published, verdict

SEEDS = range(10)
DISPERSIONS = ("diameter", "intra")
LARGEST_SHORTFALL = 3.0
# The solver's own default of 10,000 would take hours on these sets.
ADMM_ITERATIONS = 100

PUBLISHED = pd.DataFrame.from_dict(
    {
        "australian": (79.89, 79.64, 80.90, 80.04, 80.29),
        "cancer": (95.61, 95.30, 95.27, 94.84, 94.84),
        "diabetes": (69.46, 69.42, 69.64, 69.38, 68.80),
        "echo": (65.36, 68.00, 68.67, 69.00, 68.67),
        "fertility": (83.21, 79.02, 78.05, 81.46, 80.98),
        "fourclass": (99.87, 99.91, 99.86, 99.91, 99.88),
        "haberman": (66.25, 66.42, 66.42, 66.26, 65.77),
        "voting": (92.85, 93.37, 93.83, 92.40, 92.40),
    },
    orient="index",
    columns=["1-NN", "diameter", "intra", "diameter, ADMM", "intra, ADMM"],
)


def one_split(split: Split, admm_iterations: int) -> tuple[dict[str, float], list[float]]:
    """Return each method's accuracy, and the ADMM's objectives as multiples of the optima."""
    scores, multiples = {"1-NN": split.accuracy()}, []
    for dispersion in DISPERSIONS:
        problem = mr.problems.margin_ratio(split.X, split.y, dispersion=dispersion)
        exact = mr.solve(problem, tol=1e-6)
        # It is expected to stop short, and `multiples` says by how much.
        with warnings.catch_warnings(action="ignore", category=mr.ConvergenceWarning):
            rough = mr.solve(problem, "admm-published", max_iter=admm_iterations)
        scores[dispersion] = split.accuracy(exact)
        scores[f"{dispersion}, ADMM"] = split.accuracy(rough)
        multiples.append(rough.objective / exact.objective)
    scores["LMNN"] = split.accuracy(mr.solve(mr.problems.lmnn(split.X, split.y), tol=1e-6))
    return scores, multiples


def run(data: Path, admm_iterations: int = ADMM_ITERATIONS) -> bool:
    """Print the table, and return whether the exact solutions meet the criterion."""
    means, excess = {}, {}
    for name in PUBLISHED.index:
        X, y = load(data, name)
        X = standardize(X)
        splits = (Split(*train_test_split(X, y, train_size=0.6, random_state=k)) for k in SEEDS)
        scores, multiples = zip(*(one_split(s, admm_iterations) for s in splits), strict=True)
        means[name], excess[name] = pd.DataFrame(scores).mean(), np.median(multiples)
        print(f"{name} is done.", file=sys.stderr)
    ours = pd.DataFrame(means).T[[*PUBLISHED.columns, "LMNN"]]
    print_beside_published("Dong's Table 2.1", ours, PUBLISHED)
    listed = ", ".join(f"{name} {multiple:.2f}" for name, multiple in excess.items())
    print(
        f"After {admm_iterations:,} iterations, the ADMM's median objective / optimum: {listed}.\n"
    )

    # The thesis does not say how it prepared echo.
    lead = (ours - PUBLISHED).drop("echo")[list(DISPERSIONS)].stack()
    return verdict(
        lead.min() >= -LARGEST_SHORTFALL,
        f"against the thesis the worst exact cell but echo's, {' '.join(lead.idxmin())}, "
        f"is {lead.min():+.2f}",
    )

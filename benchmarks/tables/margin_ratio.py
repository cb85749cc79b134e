"""Dong's (2018) Table 2.1: both margin ratios, solved exactly and by the published ADMM."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import marginratio as mr
from benchmarks.common import load, markdown_table, standardize
from benchmarks.tables.scoring import Split, print_beside_published, verdict
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.solvers import Options
from marginratio.solvers.admm.published import published_candidates
from marginratio.solvers.driver.monitor import Monitor, Stop

SEEDS = range(10)
DISPERSIONS = ("diameter", "intra")
LARGEST_SHORTFALL = 3.0
# The solver's own default of 10,000 would take over an hour, so only a few runs go that far.
ADMM_ITERATIONS = 1000
LONGER, LONGER_SEEDS = 10, range(3)
COUNTS = (100, 300, 1000, 3000, 10_000)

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


def one_split(split: Split, iterations: dict[str, int]) -> Iterator[dict[str, object]]:
    """Yield each method's accuracy; the ADMM's at several counts, up to each dispersion's own."""
    yield {"method": "1-NN", "accuracy": split.accuracy()}
    lmnn = mr.solve(mr.problems.lmnn(split.X, split.y), tol=1e-6)
    yield {"method": "LMNN", "accuracy": split.accuracy(lmnn)}
    for dispersion, limit in iterations.items():
        problem = mr.problems.margin_ratio(split.X, split.y, dispersion=dispersion)
        exact = mr.solve(problem, tol=1e-6)
        yield {"method": dispersion, "accuracy": split.accuracy(exact)}
        counts = {count for count in (*COUNTS, *iterations.values()) if count <= limit}
        for count, metric in published_iterates(problem, counts).items():
            yield {
                "method": f"{dispersion}, ADMM",
                "count": count,
                "accuracy": split.accuracy(metric),
                "multiple": problem.objective(metric) / exact.objective,
            }


def published_iterates(problem: mr.Problem, counts: set[int]) -> dict[int, np.ndarray]:
    """Return the ADMM's iterates, as the thesis uses them; `solve` would return the best one."""
    monitor, found = Monitor("admm-published", Options(max_iter=max(counts))), {}
    with one_blas_thread(), suppress(Stop):
        for metric, _ in published_candidates(problem, monitor, 1.0):
            found |= {count: metric for count in counts if count >= monitor.iterations}
    return found


def print_by_count(title: str, runs: pd.DataFrame, dispersions: Sequence[str]) -> None:
    """Print the ADMM's mean accuracy and median objective over the optimum, beside the exact."""
    admm = runs[runs["method"].isin([f"{name}, ADMM" for name in dispersions])]
    accuracy, multiple = (
        admm.pivot_table(column, "set", "count", how).rename(columns="{:,.0f}".format)
        for column, how in (("accuracy", "mean"), ("multiple", "median"))
    )
    accuracy["exact"] = runs[runs["method"].isin(dispersions)].groupby("set")["accuracy"].mean()
    accuracy.loc["**mean**"] = accuracy.mean()
    cells = accuracy.map("{:.2f}".format)
    cells.loc[multiple.index, multiple.columns] += multiple.map(" ({:.2f})".format)
    print(f"### {title}\n\n{markdown_table(['set', *cells.columns], cells.itertuples())}\n")


def run(data: Path, admm_iterations: int = ADMM_ITERATIONS) -> bool:
    """Print the tables, and return whether the exact solutions meet the criterion."""
    records = []
    for name in PUBLISHED.index:
        X, y = load(data, name)
        X = standardize(X)
        for seed in SEEDS:
            split = Split(*train_test_split(X, y, train_size=0.6, random_state=seed))
            iterations = dict.fromkeys(DISPERSIONS, admm_iterations)
            iterations["diameter"] *= LONGER if seed in LONGER_SEEDS else 1
            records += [{"set": name, "seed": seed, **row} for row in one_split(split, iterations)]
        print(f"{name} is done.", file=sys.stderr)
    runs = pd.DataFrame(records)
    final = runs[runs["count"].isna() | (runs["count"] == admm_iterations)]
    ours = final.pivot_table("accuracy", "set", "method")[[*PUBLISHED.columns, "LMNN"]]
    print_beside_published(f"Dong's Table 2.1, {admm_iterations:,} iterations", ours, PUBLISHED)
    print_by_count("Both margin ratios", runs[~(runs["count"] > admm_iterations)], DISPERSIONS)
    longer = runs[runs["seed"].isin(LONGER_SEEDS)]
    print_by_count(f"Diameter, on {len(LONGER_SEEDS)} splits", longer, ["diameter"])

    # The thesis does not say how it prepared echo.
    lead = (ours - PUBLISHED).drop("echo")[list(DISPERSIONS)].stack()
    return verdict(
        lead.min() >= -LARGEST_SHORTFALL,
        f"against the thesis the worst exact cell but echo's, {' '.join(lead.idxmin())}, "
        f"is {lead.min():+.2f}",
    )

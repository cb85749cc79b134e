"""Feature selection on tables with added noise columns, beside two of scikit-learn's selectors.

Times are CPU seconds on one thread, in units as in `benchmarks.scale`, and include the builder.
It exits with 1 if a line misses its target.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.feature_selection import SelectFdr, SelectFromModel
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from marginratio.estimators import MetricSelector, SoftLMNNCV
from marginratio.problems import sparse_lmnn

from .accuracy import SETS
from .common import data_parser, load, markdown_table
from .soft import Split, cpu_seconds, scaled, synthetic, unit_seconds, vote

NOISE_COLUMNS = 30
SELECTORS = {
    "MetricSelector": MetricSelector,
    "SelectFdr": SelectFdr,
    "L1 logistic": lambda: SelectFromModel(
        LogisticRegressionCV(Cs=np.geomspace(0.01, 10, 7), cv=3, l1_ratios=[1], solver="saga"),
        threshold=1e-5,
    ),
}


def spread_only(share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two classes with one centre, of which this share is three times as wide."""
    rng = np.random.default_rng(0)
    y = (rng.random(600) < share).astype(int)
    return rng.normal(size=(600, 3)) * (1 + 2 * y[:, None]), y


def noisy_splits(X: np.ndarray, y: np.ndarray, count: int) -> Iterator[Split]:
    for seed in range(count):
        noise = np.random.default_rng(1000 + seed).normal(size=(len(X), NOISE_COLUMNS))
        points = np.hstack([X, noise])
        yield scaled(*train_test_split(points, y, test_size=0.4, stratify=y, random_state=seed))


def accuracy(split: Split, kept: np.ndarray) -> float:
    """Return the 5-NN accuracy of `SoftLMNNCV` on the kept columns, or on all if none is."""
    X, X_test, y, y_test = split
    if kept.any():
        X, X_test = X[:, kept], X_test[:, kept]
    return vote((X, X_test, y, y_test), SoftLMNNCV().fit(X, y).transform)


def measure(split: Split, selectors: list[str]) -> list[float]:
    """Return the accuracy with no selector, and each one's accuracy, noise kept and seconds."""
    figures = [accuracy(split, np.ones(split[0].shape[1], bool))]
    for name in selectors:
        seconds = cpu_seconds((selector := SELECTORS[name]()).fit, split[0], split[2])
        kept = selector.get_support()
        figures += [accuracy(split, kept), kept[-NOISE_COLUMNS:].sum(), seconds]
    return figures


def cells(figures: np.ndarray) -> list[str]:
    pairs = zip(figures[1::3], figures[2::3], strict=True)
    return [f"{figures[0]:.1f}", *(f"{score:.1f} ({noise:.1f})" for score, noise in pairs)]


def tables(folder: Path, splits: int, selectors: list[str]) -> bool:
    sets = {name: load(folder, name) for name in SETS}
    sets |= {f"spread only, {share:.0%} wide": spread_only(share) for share in (0.5, 0.25)}
    print("5-NN accuracy after SoftLMNNCV, and in brackets the noise columns kept\n")
    print(markdown_table(["set", "no selector", *selectors], []))
    found = []
    for name, (X, y) in sets.items():
        found.append([measure(split, selectors) for split in noisy_splits(X, y, splits)])
        print("| " + " | ".join([name, *cells(np.mean(found[-1], axis=0))]) + " |", flush=True)
    small = np.concatenate(found[: len(SETS)])
    means, medians = small.mean(axis=0), np.median(small[:, 3::3], axis=0)
    print("| " + " | ".join([f"mean of the first {len(SETS)}", *cells(means)]) + " |")
    print("| " + " | ".join(["their median seconds", "", *(f"{t:.3f}" for t in medians)]) + " |")
    gains = np.mean(found[: len(SETS)], axis=1)[:, :2] @ [-1, 1]
    units = medians[0] / unit_seconds(folder)
    print(
        f"\nThe mean gain is {gains.mean():+.2f} (target +2), the least {gains.min():+.2f} (-3), "
        f"and the median fit takes {units:.1f} units (5).\n"
    )
    return gains.mean() >= 2 and gains.min() >= -3 and units <= 5


def large(folder: Path) -> bool:
    """Time one solve, at the builder's lam."""
    X, y = synthetic(2000, 200)
    selector = MetricSelector(lam=sparse_lmnn(X, y).parameters["lam"])
    seconds, unit = cpu_seconds(selector.fit, X, y), unit_seconds(folder)
    kept = selector.get_support()
    print(
        f"2,000 x 200: {selector.result_.status} in {seconds:.1f} s, or {seconds / unit:.1f} units "
        f"(target 30). It keeps {kept[:8].sum()} of the 8 features that matter, and "
        f"{kept[8:].sum()} others."
    )
    return selector.result_.status == "optimal" and seconds <= 30 * unit


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--splits", type=int, default=10, help="of each set (default: 10)")
    parser.add_argument("--alone", action="store_true", help="leave out scikit-learn's selectors")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        MetricSelector(lam=200).fit(*synthetic(900, 128))  # This loads the kernels.
        selectors = list(SELECTORS)[: 1 if arguments.alone else None]
        met = tables(arguments.data, arguments.splits, selectors), large(arguments.data)
        return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

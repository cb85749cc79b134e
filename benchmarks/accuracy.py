"""MarginRatioCV's 5-NN accuracy against the Euclidean distance. It exits with 1 if the mean
gain is under one point."""

import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import data_parser, load, markdown_table, timed
from marginratio.estimators import MarginRatioCV

SETS = (
    *("australian", "balance", "cancer", "diabetes", "fertility", "fourclass", "german"),
    *("haberman", "heart", "ilpd", "iris", "liver", "voting", "wdbc", "wine"),
)
SEEDS = range(10)  # The default grid was chosen on other splits, with seeds from 1000.
LEAST_GAIN = 1.0


def one_split(data: Path, name: str, seed: int) -> dict[str, float]:
    """Score both distances on a stratified 60/40 split, z-scored by its training rows."""
    X, y = load(data, name)
    X, X_test, y, y_test = train_test_split(X, y, train_size=0.6, stratify=y, random_state=seed)
    metric = MarginRatioCV()
    plain = make_pipeline(StandardScaler(), KNeighborsClassifier(5)).fit(X, y)
    learned = make_pipeline(StandardScaler(), metric, KNeighborsClassifier(5))
    seconds, _ = timed(lambda: learned.fit(X, y))
    return {
        "euclidean": 100 * plain.score(X_test, y_test),
        "learned": 100 * learned.score(X_test, y_test),
        "seconds": seconds,
        "optimal": metric.result_.status == "optimal",
    }


def summary(name: str, splits: pd.DataFrame) -> tuple[str, ...]:
    gain = splits.learned - splits.euclidean
    return (
        name,
        f"{splits.euclidean.mean():.2f}",
        f"{splits.learned.mean():.2f}",
        f"{gain.mean():+.2f}",
        f"{gain.sem():.2f}",
        f"{splits.seconds.median():.1f}",
    )


def main() -> int:
    data = data_parser(__doc__).parse_args().data
    results = {}
    for name in SETS:
        results[name] = pd.DataFrame([one_split(data, name, seed) for seed in SEEDS])
        print(*summary(name, results[name]), file=sys.stderr)
    everything = pd.concat(results)
    results["**mean**"] = everything.groupby(level=1).mean()
    header = ("set", "Euclidean", "MarginRatioCV", "gain", "its standard error", "seconds a fit")
    print(markdown_table(header, [summary(*item) for item in results.items()]))

    gain = (everything.learned - everything.euclidean).mean()
    holds = gain >= LEAST_GAIN
    print(f"\n{everything.optimal.sum()} of {len(everything)} final solves are optimal.")
    print(f"The mean gain is {gain:+.2f}: the criterion {'holds' if holds else 'FAILS'}.")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())

"""Learning from pairs and triplets: time, memory, and scores on held-out points.

Times are CPU seconds on one thread, in units as in `benchmarks.scale`, and include the builder.
It exits with 1 if a line misses its target.
"""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from marginratio.estimators import ITML, LSML, MMC, PairMetric, Supervised, TripletMetric
from marginratio.problems import AllPairs

from .accuracy import SETS
from .common import data_parser, load, markdown_table
from .soft import cpu_seconds, scaled, synthetic, unit_seconds, vote, wide_split

LEARNERS = (PairMetric, TripletMetric, ITML, MMC, LSML)
SEEDS = range(5)


def draw_pairs(y: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` random pairs within classes and then as many between, with their labels."""
    random, parts = np.random.default_rng(seed), []
    for relation in ("within", "between"):
        everyone = AllPairs(y, relation, similar=True, margin=0.0)
        chosen = random.choice(len(everyone), count, replace=count > len(everyone))
        parts.append(np.column_stack(everyone.take(chosen)[:2]))
    return np.vstack(parts), np.repeat([1, -1], count)


def lengths(Z: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(Z[pairs[:, 0]] - Z[pairs[:, 1]], axis=1)


def auc(Z: np.ndarray, pairs: np.ndarray, similar: np.ndarray) -> float:
    return roc_auc_score(similar, -lengths(Z, pairs))


def banking(folder: Path) -> bool:
    X, X_test, y, y_test = wide_split(folder, "banking77")
    training, test = draw_pairs(y, 3000, 0), draw_pairs(y_test, 20_000, 1)
    model = PairMetric(preprocessor=X).fit(*training)  # This loads the kernels.
    seconds, unit = cpu_seconds(model.fit, *training), unit_seconds(folder)
    before, after = auc(X_test, *test), auc(model.transform(X_test), *test)
    print(
        f"banking77, 3,000 pairs of each kind: {model.result_.status} in {seconds:.2f} s, or "
        f"{seconds / unit:.1f} units (target 5). AUC {before:.3f} to {after:.3f} (target 0.97).\n"
    )
    return model.result_.status == "optimal" and seconds <= 5 * unit and after >= 0.97


def _fit_a_million() -> tuple[str, float, float]:
    X, y = synthetic(50_000, 64)
    model, (pairs, similar) = PairMetric(preprocessor=X), draw_pairs(y, 500_000, 0)
    with threadpool_limits(1):
        model.fit(pairs[::100], similar[::100])
        seconds = cpu_seconds(model.fit, pairs, similar)
    return model.result_.status, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def million(_: Path) -> bool:
    # A process of its own makes the peak memory its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        status, seconds, megabytes = pool.submit(_fit_a_million).result()
    print(
        f"A million pairs on 50,000 x 64 points: {status} in {seconds:.1f} s, with a peak of "
        f"{megabytes:.0f} MB (target 1,000).\n"
    )
    return status == "optimal" and megabytes <= 1000


def small_sets(folder: Path) -> bool:
    """Print the mean scores of each learner's defaults, on tuples that `Supervised` draws."""
    scores = np.empty((len(SETS), len(SEEDS), 1 + len(LEARNERS), 2))
    for place, seed in np.ndindex(scores.shape[:2]):
        X, y = load(folder, SETS[place])
        split = scaled(*train_test_split(X, y, test_size=0.4, stratify=y, random_state=seed))
        X, X_test, y, y_test = split
        codes, test = np.unique(y, return_inverse=True)[1], draw_pairs(y_test, 2000, seed)
        models = (Supervised(kind(), random_state=seed).fit(X, codes) for kind in LEARNERS)
        maps = [np.asarray, *(model.transform for model in models)]
        scores[place, seed] = [(auc(each(X_test), *test), vote(split, each)) for each in maps]
    by_set = scores.mean(axis=1)
    gains = by_set - by_set[:, :1]
    lines = [
        [
            name,
            f"{by_set[:, k, 0].mean():.3f}",
            f"{gains[:, k, 0].min():+.3f}",
            f"{by_set[:, k, 1].mean():.1f}",
            f"{gains[:, k, 1].min():+.1f}",
        ]
        for k, name in enumerate(["Euclidean", *(kind.__name__ for kind in LEARNERS)])
    ]
    print(markdown_table(["", "AUC", "least gain", "5-NN accuracy", "least gain"], lines))
    return True


def clustered(folder: Path) -> bool:
    """Print the gains in 5-NN accuracy where each of two classes is made of several others."""
    sets = {name: load(folder, name) for name in ("digits", "letter", "satimage", "semeion")}
    shape = {"n_informative": 6, "n_redundant": 0, "n_clusters_per_class": 8, "class_sep": 2}
    sets["Gaussian"], lines = make_classification(1500, 6, **shape, random_state=0), []
    for name, (X, y) in sets.items():
        y = np.unique(y, return_inverse=True)[1] % 2
        split = scaled(*train_test_split(X, y, train_size=900, test_size=600, random_state=0))
        lines.append([name, f"{(plain := vote(split, np.asarray)):.1f}"])
        for kind in LEARNERS:
            with warnings.catch_warnings(record=True, action="always") as caught:
                model = Supervised(kind(), random_state=0).fit(split[0], split[2])
            warned = any("than Euclidean" in str(each.message) for each in caught or ())
            lines[-1].append(f"{vote(split, model.transform) - plain:+.1f}{', warns' * warned}")
    print(markdown_table(["", "Euclidean", *(kind.__name__ for kind in LEARNERS)], lines))
    return True


def main() -> int:
    parts = {"banking77": banking, "million": million, "small": small_sets, "clustered": clustered}
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        met = [parts[name](arguments.data) for name in parts if arguments.only in (None, name)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

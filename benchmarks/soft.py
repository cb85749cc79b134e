"""Soft LMNN's time, memory and accuracy, beside scikit-learn's NCA, LDA and logistic regression.

Times on one thread are CPU seconds, in units as in `benchmarks.scale`, and include the builder.
It exits with 1 if a line misses its target.
"""

import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, NeighborhoodComponentsAnalysis
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from marginratio.estimators import SoftLMNN, SoftLMNNCV

from .accuracy import SEEDS, SETS
from .common import Outcome, data_parser, load, markdown_table, standardize, timed, variants

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # X, X_test, y, y_test
Line = tuple[str, str, str, bool]  # What, its figure, its target, and whether that is met

WIDE = {"few-shot": (2, 83.0), "banking77": (8, 93.5), "mnist5k": (6, 94.4)}  # Units, accuracy
OTHER_SETS = ("echo", "musk", "semeion", "spambase", "satimage", "magic")
NCA_STEPS = 15  # Each takes n^2 memory and two n^2 p products.


def wide_split(folder: Path, name: str) -> Split:
    arrays = np.load(folder / f"{'banking77' if name == 'few-shot' else name}.npz")
    X, y = arrays["X"].astype(float), arrays["y"]
    if name == "few-shot":
        first = np.sort(np.concatenate([np.flatnonzero(y == k)[:10] for k in np.unique(y)]))
        X, y = X[first], y[first]
    return X, arrays["X_test"].astype(float), y, arrays["y_test"]


def scaled(X: np.ndarray, X_test: np.ndarray, y: np.ndarray, y_test: np.ndarray) -> Split:
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), scaler.transform(X_test), y, y_test


def synthetic(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ten overlapping Gaussian classes, whose centres differ in 8 of the features."""
    rng = np.random.default_rng(0)
    y, X = rng.integers(10, size=n), rng.normal(size=(n, p))
    X[:, :8] += 1.5 * rng.normal(size=(10, 8))[y, :p]
    return X, y


def vote(split: Split, transform: Callable[[np.ndarray], np.ndarray], k: int = 5) -> float:
    X, X_test, y, y_test = split
    return 100 * KNeighborsClassifier(k).fit(transform(X), y).score(transform(X_test), y_test)


def cpu_seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def unit_seconds(folder: Path) -> float:
    X = standardize(load(folder, "letter")[0])
    search = NearestNeighbors(n_neighbors=3, algorithm="brute").fit(X)
    return min(cpu_seconds(search.kneighbors, X) for _ in range(2))


def usage(work: Callable[[], object]) -> tuple[float, float, float]:
    """Return the CPU and wall seconds of `work`, and the peak MB of this process."""
    with threadpool_limits(1):
        wall, seconds = timed(lambda: cpu_seconds(work))
    return seconds, wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_own_process(work: Callable[..., Outcome], *arguments: Any) -> Outcome:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def _fit_here(
    model: SoftLMNN, X: np.ndarray, y: np.ndarray
) -> tuple[SoftLMNN, float, float, float]:
    for shape in ((900, 128), (4000, 4)):  # These load the float32 kernels, and those that skip.
        SoftLMNN().fit(*synthetic(*shape))
    return model, *usage(lambda: model.fit(X, y))


def fit_alone(
    model: SoftLMNN, X: np.ndarray, y: np.ndarray
) -> tuple[SoftLMNN, float, float, float]:
    """Return the fitted model, its CPU and wall seconds, and the peak MB of its own process."""
    return in_own_process(_fit_here, model, X, y)


def cost_line(
    name: str, model: SoftLMNN, seconds: float, unit: float, megabytes: float, most: float
) -> Line:
    figure = f"{seconds:.1f} s, {seconds / unit:.1f} units, {megabytes:.0f} MB"
    figure += f", gap {model.result_.gap:.0e}"
    met = seconds <= most * unit and megabytes < 1500 and model.result_.status == "optimal"
    return name, figure, f"{most} units, 1500 MB", met


def wide(folder: Path) -> Iterator[Line]:
    for name, (units, least) in WIDE.items():
        split, unit = wide_split(folder, name), unit_seconds(folder)
        model, seconds, _, megabytes = fit_alone(SoftLMNN(), split[0], split[2])
        yield cost_line(name, model, seconds, unit, megabytes, units)
        whole, plain = vote(split, model.transform), vote(split, np.asarray)
        yield f"{name}, 5-NN", f"{whole:.1f} (Euclidean {plain:.1f})", f"{least}", whole >= least
        cut = vote(split, lambda X, model=model: X @ model.components_[:64].T)
        yield f"{name}, 64 components", f"{cut:.1f}", f"{whole - 1:.1f}", cut >= whole - 1


def wrong_labels(folder: Path) -> Iterator[Line]:
    """Give a fifth of the training points another class's label, in five sets of ten classes."""
    (X, X_test, y, y_test), gains = wide_split(folder, "banking77"), []
    for first in range(0, 50, 10):
        train, test = (y // 10 == first // 10), (y_test // 10 == first // 10)
        rng, labels = np.random.default_rng(first), y[train] - first
        wrong = rng.permutation(len(labels))[: len(labels) // 5]
        labels[wrong] = (labels[wrong] + rng.integers(1, 10, len(wrong))) % 10
        split = X[train], X_test[test], labels, y_test[test] - first
        score, plain = (
            vote(split, SoftLMNN().fit(X[train], labels).transform),
            vote(split, np.asarray),
        )
        gains.append(score - plain)
        yield (
            f"wrong labels, classes from {first}",
            f"{score:.1f} (Euclidean {plain:.1f})",
            "",
            True,
        )
    yield "wrong labels, mean gain", f"{np.mean(gains):+.2f}", "-1", np.mean(gains) >= -1


def raw(folder: Path) -> Iterator[Line]:
    """Compare `SoftLMNN` on unscaled tables with Euclidean distance on their z-scores."""
    for name in (*SETS, *OTHER_SETS):
        scores = [
            (
                vote(split, SoftLMNN().fit(split[0], split[2]).transform),
                vote(scaled(*split), np.asarray),
            )
            for split in splits_of(*load(folder, name), SEEDS)
        ]
        score, plain = np.mean(scores, axis=0)
        yield (
            f"{name}, raw",
            f"{score:.1f} (z-scores {plain:.1f})",
            f"{plain - 2:.1f}",
            score >= plain - 2,
        )


def baselines(folder: Path) -> Iterator[Line]:
    for name in WIDE:
        X, X_test, y, y_test = wide_split(folder, name)
        # These methods depend on the data's overall scale, so pixels go from 0 to 1.
        X, X_test = (X / 255, X_test / 255) if name == "mnist5k" else (X, X_test)
        split = X, X_test, y, y_test
        rivals = {
            f"NCA ({NCA_STEPS} steps), 5-NN": NeighborhoodComponentsAnalysis(max_iter=NCA_STEPS),
            "shrinkage LDA, 5-NN": LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto"),
            "logistic regression, C = 1": LogisticRegression(max_iter=1000),
            "logistic regression, C = 30": LogisticRegression(C=30, max_iter=1000),
        }
        for label, rival in rivals.items():
            seconds = cpu_seconds(rival.fit, X, y)
            maps = hasattr(rival, "transform")
            score = vote(split, rival.transform) if maps else 100 * rival.score(X_test, y_test)
            yield f"{name}, {label}", f"{score:.1f} in {seconds:.1f} s", "", True


def gaussian_vote(Z: np.ndarray, y: np.ndarray) -> KNeighborsClassifier:
    return KNeighborsClassifier(50, weights=lambda d: np.exp((d[:, :1] ** 2 - d**2) / 2)).fit(Z, y)


def _calibration_error(chances: np.ndarray, right: np.ndarray) -> float:
    """Return the mean difference, in points, between chance and accuracy in ten equal ranges."""
    ranges = np.minimum(10 * chances, 9).astype(int)
    return 100 * np.abs(np.bincount(ranges, chances - right)).sum() / len(right)


def classifier(folder: Path) -> Iterator[Line]:
    """Measure the manual's classifier. Every eighth test point calibrates it, and is not scored."""
    for name, least in (("few-shot", 84.9), ("banking77", 93.7)):
        X, X_test, y, y_test = wide_split(folder, name)
        held = np.arange(len(X_test)) % 8 == 0
        metric = SoftLMNN().fit(X, y)
        index, Z = gaussian_vote(metric.transform(X), y), metric.transform(X_test)
        right, shares = index.predict(Z) == y_test, index.predict_proba(Z).max(axis=1)
        score = 100 * right.mean()
        yield f"{name}, weighted vote", f"{score:.1f}", f"{least}", round(score, 1) >= least
        odds = logit(shares.clip(1e-6, 1 - 1e-6))[:, None]
        chances = LogisticRegression().fit(odds[held], right[held]).predict_proba(odds)[:, 1]
        raw, fitted = (_calibration_error(each[~held], right[~held]) for each in (shares, chances))
        yield f"{name}, calibration error", f"{fitted:.1f} (the raw share {raw:.1f})", "", True

        seen, known = y % 4 > 0, y_test % 4 > 0
        metric = SoftLMNN().fit(X[seen], y[seen])
        for label, mapped in (("learned", metric.transform), ("Euclidean", np.asarray)):
            nearest = gaussian_vote(mapped(X[seen]), y[seen]).kneighbors(mapped(X_test), 1)[0][:, 0]
            far = nearest > np.quantile(nearest[held & known], 0.95)
            figure = f"{far[~known].mean():.0%} of new, {far[known & ~held].mean():.0%} of known"
            yield f"{name}, {label}: none of these", figure, "", True
            # The weights assume the learned scale, which the identity takes from beta.
            unit = 1.0 if label == "learned" else np.sqrt(metric.beta_)
            index = gaussian_vote(unit * mapped(X), y)
            score = 100 * index.score(unit * mapped(X_test[~known]), y_test[~known])
            yield f"{name}, {label}: new classes with no refit", f"{score:.1f}", "", True


def letter(folder: Path) -> Iterator[Line]:
    X, y = load(folder, "letter")
    split, unit = (X[:16_000], X[16_000:], y[:16_000], y[16_000:]), unit_seconds(folder)
    split = scaled(*split)
    model, seconds, _, megabytes = fit_alone(SoftLMNN(passes=3), split[0], split[2])
    yield cost_line("letter, 3 passes", model, seconds, unit, megabytes, 15)
    score, plain = vote(split, model.transform, 3), vote(split, np.asarray, 3)
    yield "letter, 3-NN", f"{score:.2f} (Euclidean {plain:.2f})", "97.3", score >= 97.3


def shuttle(folder: Path) -> Iterator[Line]:
    X, y = load(folder, "shuttle")
    for number, variant in enumerate(variants(standardize(X), y)):
        if number in (0, 3):  # As given, and shuffled with its classes renumbered
            unit, (model, seconds, _, megabytes) = (
                unit_seconds(folder),
                fit_alone(SoftLMNN(), *variant),
            )
            yield cost_line(f"shuttle, variant {number}", model, seconds, unit, megabytes, 12)


def splits_of(X: np.ndarray, y: np.ndarray, seeds: range) -> Iterator[Split]:
    """Yield stratified 60/40 splits of at most 1,000 points."""
    size = min(len(X), 1000)
    sizes = {"train_size": int(0.6 * size), "test_size": size - int(0.6 * size)}
    return (train_test_split(X, y, **sizes, stratify=y, random_state=seed) for seed in seeds)


def _gains(folder: Path, name: str, seeds: range) -> tuple[float, list[float]]:
    """Return the mean gain on z-scored splits, and the times."""
    gains, seconds = [], []
    for split in starmap(scaled, splits_of(*load(folder, name), seeds)):
        model = SoftLMNNCV()
        seconds.append(cpu_seconds(model.fit, split[0], split[2]))
        gains.append(vote(split, model.transform) - vote(split, np.asarray))
    return float(np.mean(gains)), seconds


def small(folder: Path) -> Iterator[Line]:
    gains, seconds = [], []
    for name in SETS:
        gain, times = _gains(folder, name, SEEDS)
        gains, seconds = [*gains, gain], seconds + times
        yield f"{name}, SoftLMNNCV's gain", f"{gain:+.2f}", "-2", gain >= -2
    yield "small sets, mean gain", f"{np.mean(gains):+.2f}", "+1", np.mean(gains) >= 1
    yield "small sets, median fit", f"{np.median(seconds):.2f} s", "1 s", np.median(seconds) < 1


def others(folder: Path) -> Iterator[Line]:
    for name in OTHER_SETS:
        gain = _gains(folder, name, range(3))[0]
        yield f"{name}, SoftLMNNCV's gain", f"{gain:+.2f}", "-2", gain >= -2


def digits(folder: Path) -> Iterator[Line]:
    X, y = load(folder, "digits")
    for seed in range(3):
        split = train_test_split(X, y, train_size=0.5, stratify=y, random_state=seed)
        cut, refitted = (
            vote(split, SoftLMNN(n_components=2, refit=refit).fit(split[0], split[2]).transform, 3)
            for refit in (False, True)
        )
        figure = f"{refitted:.1f} (without refit {cut:.1f})"
        yield f"digits in 2 dimensions, split {seed}", figure, "68", refitted >= 68


def growth(folder: Path) -> Iterator[Line]:
    times = []
    for n in (10_000, 100_000):
        model, seconds, _, megabytes = fit_alone(SoftLMNN(), *synthetic(n, 64))
        times.append(seconds)
        met = megabytes < 2000 and model.result_.status == "optimal"
        yield f"{n:,} x 64", f"{seconds:.1f} s, {megabytes:.0f} MB", "2000 MB", met
    ratio = times[1] / times[0]
    yield "ten times the points", f"{ratio:.0f} times the time", "100", ratio <= 100


def features(folder: Path) -> Iterator[Line]:
    unit = unit_seconds(folder)
    model, seconds, _, megabytes = fit_alone(SoftLMNN(), *synthetic(500, 4096))
    yield cost_line("500 x 4,096", model, seconds, unit, megabytes, 20)
    model, seconds, _, megabytes = fit_alone(SoftLMNN(n_components=10), *synthetic(100, 20_000))
    yield cost_line("100 x 20,000, 10 components", model, seconds, unit, megabytes, 3)


def threads(folder: Path) -> Iterator[Line]:
    X, _, y, _ = wide_split(folder, "banking77")
    one, two = (fit_alone(SoftLMNN(n_jobs=n_jobs), X, y)[2] for n_jobs in (1, 2))
    figure = f"{one / two:.2f} times ({one:.1f} and {two:.1f} s on the clock)"
    yield "banking77 on two threads", figure, "1.5", one >= 1.5 * two


def run_parts(description: str | None, parts: Sequence[Callable[[Path], Iterator[Line]]]) -> int:
    """Print the lines of the parts that the command line asks for; return 1 if any is missed."""
    parser, named = data_parser(description), {part.__name__: part for part in parts}
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    arguments, missed = parser.parse_args(), False
    warnings.simplefilter("ignore")
    print(markdown_table(["line", "measured", "target", ""], []))
    with threadpool_limits(1):
        SoftLMNN().fit(*synthetic(100, 8))
        for name in arguments.only:
            for *cells, met in named[name](arguments.data):
                missed |= not met
                print("| " + " | ".join([*cells, "" if met else "MISSED"]) + " |", flush=True)
    return int(missed)


if __name__ == "__main__":
    accuracy = wide, wrong_labels, raw, baselines, classifier, letter, small, others, digits
    sys.exit(run_parts(__doc__, (*accuracy, shuttle, growth, features, threads)))

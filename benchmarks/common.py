"""What the benchmarks share: data, arguments, timing and tables."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

Outcome = TypeVar("Outcome")


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the raw features and labels of NAME.csv or NAME.csv.gz; digits is bundled."""
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return X[:, X.std(axis=0) > 0], y
    plain = Path(folder) / f"{name}.csv"
    table = pd.read_csv(plain if plain.exists() else plain.with_suffix(".csv.gz"))
    return table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()


def standardize(X: np.ndarray) -> np.ndarray:
    """Z-score each column, with divisor n."""
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1.0)


def variants(X: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield six forms of one data set, which ought to take equally long.

    The first two have the points as given, and the others shuffle them. Every second one has its
    classes renumbered.
    """
    classes, labels = np.unique(y, return_inverse=True)
    for seed in range(6):
        rng, numbers = np.random.default_rng(seed), np.arange(len(classes))
        if seed % 2:
            numbers = numbers[::-1] if seed == 1 or len(classes) == 2 else rng.permutation(numbers)
        order = rng.permutation(len(X)) if seed > 1 else np.arange(len(X))
        yield X[order], numbers[labels[order]]


def data_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose one positional argument is the data folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="folder of the data sets, as CSV files")
    return parser


def timed(work: Callable[[], Outcome]) -> tuple[float, Outcome]:
    """Return the wall-clock seconds that `work` takes, and what it returns."""
    start = time.perf_counter()
    outcome = work()
    return time.perf_counter() - start, outcome


def cpu_timed(work: Callable[[], Outcome]) -> tuple[float, Outcome]:
    """Return the CPU seconds that `work` takes, which other programs disturb far less."""
    start = time.process_time()
    outcome = work()
    return time.process_time() - start, outcome


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table for the docs."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)

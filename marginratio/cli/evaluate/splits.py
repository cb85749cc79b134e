"""Which points train and which are held out."""

import warnings
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from ...advice import looks_like_regression_target
from ...problems.support import checks
from ...problems.support.arrays import Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..arguments import DEFAULT_FOLDS, flag
from ..reading.arrays import has_test_part
from ..reading.dataset import Dataset, read_held_out
from ..reading.labels import as_numbers
from ..reading.source import Source
from ..report import counted, listing
from .scores import neighbour_scores


@dataclass(frozen=True, eq=False)
class Splits:
    """All points, of shape (n, p), with their labels, and each split's (train, test) places."""

    X: Floats
    y: np.ndarray
    folds: list[tuple[Ints, Ints]]
    summary: str
    voters: int

    @property
    def titles(self) -> dict[str, str]:
        return {"accuracy": f"{self.voters}-NN accuracy", "map_at_r": "MAP@R"}

    def part(self, which: Ints) -> tuple[Floats, np.ndarray]:
        return self.X[which], self.y[which]

    def scores(self, X: Floats, y: np.ndarray, held: Floats, truth: np.ndarray) -> dict[str, float]:
        return neighbour_scores(X, y, held, truth, self.voters)


def choose_splits(data: Dataset, args: Namespace) -> Splits:
    """Hold out --test, or else an .npz file's X_test unless --folds is given, or else folds."""
    _refuse_measurements(data.y)
    if args.test is None:
        for option in ("test_labels", "test_skip_lines"):
            if getattr(args, option) is not None:
                raise ValueError(f"{flag(option)} needs --test.")
        if args.folds is not None or not has_test_part(args.data):
            return _folds(data, DEFAULT_FOLDS if args.folds is None else args.folds, args)
    elif args.folds is not None:
        raise ValueError("--folds does not apply with --test, which gives the held-out rows.")
    held_out = read_held_out(Source.held_out(args), data)
    return _given(data, held_out, args.test or "X_test", args.voters)


def _folds(data: Dataset, count: int, args: Namespace) -> Splits:
    checks.as_count(count, "--folds", least=2)
    seed = checks.as_count(args.seed, "--seed", least=0)
    codes = np.unique(data.y, return_inverse=True)[1]
    sizes, X = np.sort(np.bincount(codes)), checks.as_features(data.X)
    if sizes[-2] < 2:
        raise ValueError("Cross-validation needs two classes of at least two rows. Pass --test.")
    if count > len(X):
        raise ValueError(f"{counted(len(X), 'row')} are too few for {count} folds. Lower --folds.")
    if count == sizes[-1] == 2:
        raise ValueError(
            "With 2 folds, classes of two rows leave no two of a class to learn from. Raise "
            "--folds, or pass --test."
        )
    if sizes[-1] < count:
        # A vote of more neighbours than a class has would be won by chance.
        folds, voters = _dealt(codes, count, seed), min(args.voters, sizes[-1] - 1)
    else:
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # Small classes have had their warnings.
            folds, voters = list(splitter.split(X, codes)), args.voters
    return Splits(X, data.y, folds, f"{count} stratified folds", voters)


def _dealt(codes: Ints, count: int, seed: int) -> list[tuple[Ints, Ints]]:
    """Deal out one class after another. StratifiedKFold refuses if none reaches every fold."""
    rng, fold_of = np.random.default_rng(seed), np.empty_like(codes)
    order = np.lexsort((rng.random(len(codes)), rng.permutation(codes.max() + 1)[codes]))
    fold_of[order] = np.arange(len(codes)) % count
    return [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(count)]


def _refuse_measurements(y: np.ndarray) -> None:
    """Raise for a regression target. Classes that are numbered in a row are none, however small."""
    values = as_numbers(pd.Series(y))
    if looks_like_regression_target(values) and (np.diff(np.unique(values)) != 1).any():
        raise ValueError(
            "evaluate scores classes, and these labels look like measurements. Cut them into a few "
            "ranges or, if they are classes, write them as words, such as c17 for 17."
        )


def _given(data: Dataset, held_out: Dataset, name: str, voters: int) -> Splits:
    n, m = len(data.y), len(held_out.y)
    known, y = data.y, held_out.y
    if known.dtype != y.dtype:  # One file's labels are all whole numbers, and the other's are not.
        known, y = known.astype(str), y.astype(str)
    if unseen := sorted(set(y.tolist()) - set(known.tolist())):
        named = listing(map(repr, unseen))
        if len(unseen) == len(set(y.tolist())):
            raise ValueError(f"{name} shares no class with the training rows. It has {named}.")
        warn(f"These classes of {name} have no training row, so score 0: {named}.", DataWarning)
    X = checks.as_features(np.vstack([data.X, held_out.X]))
    folds = [(np.arange(n), np.arange(n, n + m))]
    return Splits(X, np.concatenate([known, y]), folds, f"{counted(m, 'row')} of {name}", voters)

"""Which points train and which are held out."""

from argparse import Namespace
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedKFold

from ...problems.support import checks
from ...problems.support.arrays import Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..arguments import DEFAULT_FOLDS, flag
from ..reading.arrays import has_test_part
from ..reading.dataset import Dataset, read_held_out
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
    sizes = np.sort(np.bincount(codes))
    if sizes[-2] < 2:
        raise ValueError("Cross-validation needs two classes of at least two rows. Pass --test.")
    if sizes[-1] < count:
        raise ValueError(
            f"No class has enough rows for {count} folds. Pass --folds {sizes[-1]}, or --test."
        )
    # Files are often in order of time or source.
    folds = list(StratifiedKFold(count, shuffle=True, random_state=seed).split(data.X, codes))
    return Splits(
        checks.as_features(data.X), data.y, folds, f"{count} stratified folds", args.voters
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

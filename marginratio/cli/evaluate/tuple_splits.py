"""Which pairs or triplets train and which are held out, and how the held-out ones score."""

from argparse import Namespace
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from ...problems.builders.tuples import require_both_kinds
from ...problems.rows.distances import distances
from ...problems.support import checks
from ...problems.support.arrays import Floats, Ints
from ..arguments import DEFAULT_FOLDS, flag
from ..reading.comparisons import Comparisons
from ..reading.dataset import Dataset, read_compared
from ..reading.source import Source
from ..report import counted


@dataclass(frozen=True, eq=False)
class TupleSplits:
    """All points, of shape (n, p), their tuples, and each split's (train, test) tuples."""

    X: Floats
    y: Comparisons
    folds: list[tuple[Ints, Ints]]
    summary: str

    @property
    def titles(self) -> dict[str, str]:
        return {"auc": "AUC"}

    def part(self, which: Ints) -> tuple[Floats, Comparisons]:
        """Return some of the tuples, with only the points that they name."""
        chosen = self.y.select(which)
        used, indices = np.unique(chosen.indices, return_inverse=True)
        return self.X[used], chosen._replace(indices=indices.reshape(chosen.indices.shape))

    def scores(
        self, X: Floats, y: Comparisons, held: Floats, truth: Comparisons
    ) -> dict[str, float]:
        """Return how often a similar pair is nearer than a dissimilar one. A tie counts half."""
        anchor, *partners = np.ascontiguousarray(truth.indices.T)
        lengths = [distances(np.array(held, order="C"), anchor, each) for each in partners]
        if truth.similar is not None:
            auc = roc_auc_score(truth.similar, -lengths[0], sample_weight=truth.weights)
        else:
            auc = np.average(np.sign(lengths[1] - lengths[0]) + 1, weights=truth.weights) / 2
        return {"auc": float(auc)}


def choose_tuple_splits(data: Dataset, args: Namespace) -> TupleSplits:
    """Hold out the file of --test-pairs or --test-triplets, or else folds of the tuples."""
    y, X = _with_weight(data), checks.as_features(data.X)
    option = f"test_{y.noun}s"
    if args.test_labels is not None:
        raise ValueError(f"--test-labels does not apply with --{y.noun}s.")
    if args.test is None and args.test_skip_lines is not None:
        raise ValueError("--test-skip-lines needs --test.")
    if (path := getattr(args, option)) is None:
        if args.test is not None:
            raise ValueError(f"--test needs {flag(option)}, for the {y.noun}s of its points.")
        count = DEFAULT_FOLDS if args.folds is None else args.folds
        folds = _folds(y, checks.as_count(count, "--folds", least=2), args.seed, flag(option))
        return TupleSplits(X, y, folds, f"{count} folds of the {y.noun}s")
    if args.folds is not None:
        raise ValueError(f"--folds does not apply with {flag(option)}.")
    source = Source.of(args)
    if args.test is not None:
        # With --labels, --label picks a column of that file.
        source = replace(Source.held_out(args), label=None if args.labels else args.label)
    held = read_compared(source, path, y.noun, args.numbered_from, data.known)
    truth = _with_weight(held)
    if truth.similar is not None:
        require_both_kinds(truth.similar, f"The AUC of {path}")
    n, m = len(y.indices), len(truth.indices)
    both = Comparisons(
        np.vstack([y.indices, truth.indices + len(X)]),
        None if y.similar is None or truth.similar is None else np.append(y.similar, truth.similar),
        None if y.weights is truth.weights is None else np.append(_weights(y), _weights(truth)),
    )
    X, folds = checks.as_features(np.vstack([X, held.X])), [(np.arange(n), np.arange(n, n + m))]
    return TupleSplits(X, both, folds, f"{counted(m, y.noun)} of {path}")


def _weights(y: Comparisons) -> Floats:
    return np.ones(len(y.indices)) if y.weights is None else y.weights


def _with_weight(data: Dataset) -> Comparisons:
    assert data.comparisons is not None
    return data.comparisons.select(_weights(data.comparisons) > 0)


def _folds(y: Comparisons, count: int, seed: int, instead: str) -> list[tuple[Ints, Ints]]:
    """Keep the copies of a tuple in one fold, so that none is both learned and scored."""
    checks.as_count(seed, "--seed", least=0)
    keys = y.indices if y.similar is None else np.sort(y.indices, axis=1)
    _, first, copy_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    kinds = None if y.similar is None else y.similar[first]
    fewest = len(first) if kinds is None else min(kinds.sum(), (~kinds).sum())
    if fewest < count:
        what = "triplets" if kinds is None else "pairs of each kind"
        raise ValueError(
            f"{count} folds need as many distinct {what}, and there are {fewest}. Lower --folds, "
            f"or pass {instead}."
        )
    splitter = (KFold if kinds is None else StratifiedKFold)(count, shuffle=True, random_state=seed)
    held = (np.isin(copy_of.ravel(), test) for _, test in splitter.split(first, kinds))
    return [(np.flatnonzero(~each), np.flatnonzero(each)) for each in held]

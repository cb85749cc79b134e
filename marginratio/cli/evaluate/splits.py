"""Which rows, pairs, triplets or matches train, and which are held out."""

import warnings
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

from ...advice import looks_like_regression_target
from ...problems.builders.tuples import require_both_kinds
from ...problems.support import checks
from ...problems.support.arrays import Bools, Ints
from ...problems.support.errors import DataWarning, warn
from ..arguments import DEFAULT_FOLDS, flag
from ..reading.arrays import has_test_part
from ..reading.dataset import Dataset, aligned, linked, read_held_out, read_points
from ..reading.labels import as_numbers
from ..reading.links import Links
from ..reading.source import Source
from ..report import counted, listing
from ..task import matches_of

Fold = tuple[
    Bools, Bools
]  # Whether each link, or else each row, trains, and whether it is held out


class Splits(NamedTuple):
    """The folds of some data, which includes any held-out file.

    Attributes
    ----------
    data : Dataset
    folds : list of Fold
    summary : str
        What is held out.
    voters : int
        For labels, the k of k-NN.
    unseen : sequence of Fold
        For matches, a second fold beside each, whose held-out documents have no training match.
    note : str
        Which queries those hold out, if any.
    """

    data: Dataset
    folds: list[Fold]
    summary: str
    voters: int = 0
    unseen: Sequence[Fold] = ()
    note: str = ""


def choose_splits(data: Dataset, args: Namespace) -> Splits:
    """Hold out the files that the flags name, or else folds."""
    if data.links is None:
        return _of_rows(data, args)
    return _of_tuples(data, args) if data.documents is None else _of_matches(data, args)


def answered(links: Links, which: Bools) -> Ints:
    """Return the queries that have a match among these lines."""
    return np.unique(links.indices[which & (links.weights > 0), 0])


def _count(args: Namespace) -> int:
    count = checks.as_count(DEFAULT_FOLDS if args.folds is None else args.folds, "--folds", least=2)
    checks.as_count(args.seed, "--seed", least=0)
    return count


def _holding_out(keys: Ints, groups: Iterable[Ints]) -> list[Fold]:
    """Return a fold for each group, which holds out whatever has one of its keys."""
    return [(~held, held) for held in (np.isin(keys, group) for group in groups)]


def _first_trains(n: int, m: int) -> list[Fold]:
    return _holding_out(np.arange(n + m), [np.arange(n, n + m)])


def _of_rows(data: Dataset, args: Namespace) -> Splits:
    """Hold out --test, or else an .npz file's X_test unless --folds is given, or else folds."""
    _refuse_measurements(data.y)
    if args.test is None:
        for option in ("test_labels", "test_skip_lines"):
            if getattr(args, option) is not None:
                raise ValueError(f"{flag(option)} needs --test.")
        if args.folds is not None or not has_test_part(args.data):
            return _stratified(data, _count(args), args)
    elif args.folds is not None:
        raise ValueError("--folds does not apply with --test, which gives the held-out rows.")
    held_out = read_held_out(Source.held_out(args), data)
    return _given_rows(data, held_out, args.test or "X_test", args.voters)


def _stratified(data: Dataset, count: int, args: Namespace) -> Splits:
    """Keep the copies of a row in one fold, as each would be the others' nearest neighbour."""
    X = checks.as_features(data.X)
    originals = _originals(X)
    rows = np.unique(originals)
    classes, codes = np.unique(data.y, return_inverse=True)
    codes = codes[rows]
    sizes = np.sort(np.bincount(codes, minlength=len(classes)))
    if sizes[-2] < 2:
        raise ValueError(
            "Cross-validation needs two classes of at least two rows that differ. Pass --test."
        )
    if count > len(rows):
        raise ValueError(
            f"{counted(len(rows), 'row')} are too few for {count} folds. Lower --folds."
        )
    if count == sizes[-1] == 2:
        raise ValueError(
            "With 2 folds, classes of two rows leave no two of a class to learn from. Raise "
            "--folds, or pass --test."
        )
    if sizes[-1] < count:
        # A vote of more neighbours than a class has would be won by chance.
        groups, voters = _dealt(codes, count, args.seed), min(args.voters, sizes[-1] - 1)
    else:
        splitter = StratifiedKFold(count, shuffle=True, random_state=args.seed)
        with warnings.catch_warnings(action="ignore"):  # Small classes have had their warnings.
            groups, voters = [test for _, test in splitter.split(rows, codes)], args.voters
    folds = _holding_out(originals, (rows[group] for group in groups))
    return Splits(replace(data, X=X), folds, f"{count} stratified folds", voters)


def _originals(X: np.ndarray) -> Ints:
    """Return, for each row, the first row with the same features."""
    _, first, copy_of = np.unique(X, axis=0, return_index=True, return_inverse=True)
    return first[copy_of.ravel()]


def _dealt(codes: Ints, count: int, seed: int) -> list[Ints]:
    """Deal out one class after another. StratifiedKFold refuses if none reaches every fold."""
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(codes)), rng.permutation(codes.max() + 1)[codes]))
    return [order[k::count] for k in range(count)]


def _refuse_measurements(y: np.ndarray) -> None:
    """Raise for a regression target. Classes that are numbered in a row are none, however small."""
    values = as_numbers(pd.Series(y))
    if looks_like_regression_target(values) and (np.diff(np.unique(values)) != 1).any():
        raise ValueError(
            "evaluate scores classes, and these labels look like measurements. Cut them into a few "
            "ranges or, if they are classes, write them as words, such as c17 for 17."
        )


def _given_rows(data: Dataset, held_out: Dataset, name: str, voters: int) -> Splits:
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
    both = replace(data, X=X, y=np.concatenate([known, y]))
    return Splits(both, _first_trains(n, m), f"{counted(m, 'row')} of {name}", voters)


def _of_tuples(data: Dataset, args: Namespace) -> Splits:
    """Hold out the file of --test-pairs or --test-triplets, or else folds of the tuples."""
    data, noun = _weighted(data), data.links.noun
    option = f"test_{noun}s"
    if args.test_labels is not None:
        raise ValueError(f"--test-labels does not apply with --{noun}s.")
    if args.test is None and args.test_skip_lines is not None:
        raise ValueError("--test-skip-lines needs --test.")
    if (path := getattr(args, option)) is None:
        if args.test is not None:
            raise ValueError(f"--test needs {flag(option)}, for the {noun}s of its points.")
        links = data.links._replace(indices=_originals(data.X)[data.links.indices])
        folds = _tuple_folds(links, _count(args), args.seed)
        return Splits(data, folds, f"{len(folds)} folds of the {noun}s")
    if args.folds is not None:
        raise ValueError(f"--folds does not apply with {flag(option)}.")
    points = data
    if args.test is not None:
        # With --labels, --label picks a column of that file.
        source = replace(Source.held_out(args), label=None if args.labels else args.label)
        points = read_points(source, data.known)
    held = _weighted(linked(points, args, option, noun, args.numbered_from))
    if noun == "pair":
        require_both_kinds(held.links.similar, f"The AUC of {path}")
    return _joined(data, held, args, f"{counted(len(held.links.indices), noun)} of {path}")


def _weighted(data: Dataset) -> Dataset:
    return replace(
        data, X=checks.as_features(data.X), links=data.links.select(data.links.weights > 0)
    )


def _tuple_folds(y: Links, count: int, seed: int) -> list[Fold]:
    """Keep the copies of a tuple in one fold, so that none is both learned and scored."""
    keys = y.indices if y.similar is None else np.sort(y.indices, axis=1)
    _, first, copy_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    kinds = None if y.similar is None else y.similar[first]
    fewest = len(first) if kinds is None else min(kinds.sum(), (~kinds).sum())
    if fewest < count:
        what = "triplets" if kinds is None else "pairs of each kind"
        raise ValueError(
            f"{count} folds need as many distinct {what}, and there are {fewest}. Lower --folds, "
            f"or pass --test-{y.noun}s."
        )
    splitter = (KFold if kinds is None else StratifiedKFold)(count, shuffle=True, random_state=seed)
    return _holding_out(copy_of.ravel(), (test for _, test in splitter.split(first, kinds)))


def _joined(data: Dataset, held: Dataset, args: Namespace, summary: str) -> Splits:
    """Return one fold that holds out the links of `held`, whose points are those of any --test."""
    ours, theirs, X = data.links, held.links, data.X
    indices = theirs.indices
    if args.test is not None:
        indices = indices + (len(X) if data.documents is None else [len(X), 0])
        X = np.vstack([X, held.X])
    similar = None if ours.similar is None else np.append(ours.similar, theirs.similar)
    weights = np.append(ours.weights, theirs.weights)
    links = Links(ours.noun, np.vstack([ours.indices, indices]), weights, similar)
    both = replace(data, X=X, y=np.zeros(len(X), int), links=links)
    return Splits(both, _first_trains(len(ours.indices), len(indices)), summary)


def _of_matches(data: Dataset, args: Namespace) -> Splits:
    """Hold out --test-matches or folds of the queries, and find the queries of unseen documents."""
    splits = (_query_folds if args.test_matches is None else _given_matches)(data, args)
    links = splits.data.links
    present = links.indices[:, 1] < len(data.documents.X)
    unseen = [
        (training, _unseen(links, training & present, held)) for training, held in splits.folds
    ]
    which = "held-out queries whose documents had no training match"
    if args.test_matches is None and not any(len(answered(links, held)) for _, held in unseen):
        unseen = _document_folds(data, len(unseen), args.seed) or unseen
        which = "queries held out with their documents, in folds of their own"
    count = sum(len(answered(links, held)) for _, held in unseen)
    return splits._replace(unseen=unseen, note=f"{which} ({count:,})" * bool(count))


def _query_folds(data: Dataset, args: Namespace) -> Splits:
    if args.test is not None or args.test_skip_lines is not None:
        raise ValueError("--test needs --test-matches, and --test-skip-lines needs both.")
    count, links = _count(args), data.links
    queries = matches_of(data).answered()
    if len(queries) < count:
        raise ValueError(
            f"{count} folds need as many queries with a match, and there are {len(queries)}. "
            "Lower --folds, or pass --test-matches."
        )
    splitter = KFold(count, shuffle=True, random_state=args.seed)
    groups = (queries[test] for _, test in splitter.split(queries))
    return Splits(data, _holding_out(links.indices[:, 0], groups), f"{count} folds of the queries")


def _given_matches(data: Dataset, args: Namespace) -> Splits:
    if args.folds is not None:
        raise ValueError("--folds does not apply with --test-matches.")
    if args.test is None and args.test_skip_lines is not None:
        raise ValueError("--test-skip-lines needs --test.")
    if args.test is None and args.test_query_ids is not None:
        raise ValueError("--test-query-ids needs --test.")
    queries, path = data, args.test_matches
    training = learned = answered(data.links, data.links.weights > 0)
    if args.test is not None:
        source = replace(Source.held_out(args), shared=data.roster.source.shared)
        queries = read_points(source, noun="query", id_file=args.test_query_ids)
        queries = replace(aligned(queries, data), documents=data.documents)
        # Two files may use one id for different queries, so only the vectors show a repeat.
        known = {row.tobytes() for row in data.X[training].astype(np.float32)}
        learned = np.flatnonzero([row.tobytes() in known for row in queries.X.astype(np.float32)])
    queries = linked(queries, args, "test_matches", "match", data.links.first)
    shared = np.isin(queries.links.indices[:, 0], learned)
    if both := len(answered(queries.links, shared)):
        overlap = f"{path} shares {counted(both, 'query')} with {args.matches}"
        advice = "If it is about other queries, name their file with --test."
        if not len(answered(queries.links, ~shared)):
            raise ValueError(f"{overlap}, which leaves none to score. {advice}")
        warn(f"{overlap}, and those are not scored. {advice}", DataWarning)
    splits = _joined(data, queries.select(~shared), args, "")
    if args.test is not None:
        both_own = np.append(data.own_documents, queries.own_documents)
        splits = splits._replace(data=replace(splits.data, own_documents=both_own))
    held = answered(splits.data.links, splits.folds[0][1])
    if unused := len(splits.data.X) - len(training) - len(held) - both * (args.test is not None):
        warn(f"Left out {counted(unused, 'query')} with no match.", DataWarning)
    return splits._replace(summary=f"{counted(len(held), 'query')} of {path}")


def _unseen(links: Links, training: Bools, held: Bools) -> Bools:
    """Return the lines of the held-out queries none of whose documents has a training match."""
    queries, documents = links.indices.T
    seen = np.isin(documents, documents[training & (links.weights > 0)])
    return held & ~np.isin(queries, answered(links, held & seen))


def _document_folds(data: Dataset, count: int, seed: int) -> list[Fold]:
    """Hold out queries by their first document, and train on no match of any of their documents.

    There are no folds if every document has a match, as no query can then want an unseen one.
    """
    (queries, documents), positive = data.links.indices.T, data.links.weights > 0
    positive &= documents < len(data.documents.X)
    if len(np.unique(documents[positive])) == len(data.documents.X):
        return []
    asked, first = np.unique(queries[positive], return_index=True)
    wanted, folds = documents[positive][first], []
    groups = np.array_split(np.random.default_rng(seed).permutation(np.unique(wanted)), count)
    for rest, held in _holding_out(queries, (asked[np.isin(wanted, group)] for group in groups)):
        training = rest & ~(positive & np.isin(documents, documents[held & positive]))
        # A fold that leaves nothing to train on scores no query.
        folds.append((training, held if (training & positive).any() else training))
    return folds

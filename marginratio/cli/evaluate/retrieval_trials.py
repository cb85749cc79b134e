"""Maps learned from matches, scored by how they rank all documents for held-out queries."""

import warnings
from argparse import Namespace
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import sem
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

from ...problems.rows.matches import Matches
from ...problems.support import checks
from ...problems.support.arrays import Floats, Ints
from ...problems.support.clock import clock
from ...problems.support.errors import DataWarning, warn
from ...ranking import SCORES, have_one_length
from ...solvers.driver.log import ProgressLine
from ..arguments import DEFAULT_FOLDS, SIDES
from ..reading.corpus import Corpus, aligned, read_queries
from ..reading.matches import read_matches
from ..reading.source import Source
from ..report import counted
from ..retrieval import adapter_for, load_corpus, scores_by_query
from .summary import UNSEEN, Outcome

_UNTOUCHED = "untouched"


class _Queries(NamedTuple):
    """Vectors, with the (m, 2) matches and (m,) grades of some of them."""

    X: Floats
    matches: Ints
    grades: Floats

    @property
    def positive(self) -> Ints:
        return self.matches[self.grades > 0]

    @property
    def answered(self) -> Ints:
        return np.unique(self.positive[:, 0])

    def rows(self, kept: NDArray[np.bool_]) -> "_Queries":
        return _Queries(self.X, self.matches[kept], self.grades[kept])

    def without(self, queries: Ints) -> "_Queries":
        return self.rows(~np.isin(self.matches[:, 0], queries))

    def split(self, held: Ints) -> "_Split":
        return self.without(held), self.rows(np.isin(self.matches[:, 0], held))


_Split = tuple[_Queries, _Queries]  # Training and held-out


class RetrievalTrials:
    """See `Trials`."""

    def __init__(self, args: Namespace):
        self._args, corpus = args, load_corpus(args, args.side)
        self._documents = corpus.documents.X
        split = _folds if args.test_matches is None else _given
        self._splits, self.held_out = split(corpus, args)
        self._untouched: dict[str, dict[str, Floats]] = {}
        # Where the lengths differ, part of a gain may come from ignoring them.
        baselines = [_UNTOUCHED, *["cosine"] * (not have_one_length(self._documents))]
        self.methods = [*baselines, *([args.side] if args.side else SIDES)]
        self.folds = len(self._splits)
        self.titles = {title.lower().replace("@", "_at_"): title for title in SCORES}
        self.gains = list(self.titles)[:1]
        self.subject, self.note = f"{args.data}: {corpus.summary}", ""
        self._unseen = [(training, _unseen(training, held)) for training, held in self._splits]
        which = "held-out queries whose documents had no training match"
        if args.test_matches is None and not any(len(held.answered) for _, held in self._unseen):
            self._unseen = _document_folds(corpus, self.folds, args.seed) or self._unseen
            which = "queries held out with their documents, in folds of their own"
        if count := sum(len(held.answered) for _, held in self._unseen):
            self.note = f"{UNSEEN}: {which} ({count:,})"
        if args.n_components is not None:
            self.held_out += f", with {counted(args.n_components, 'component')} for both"
        self.spread = "standard deviation between folds" if self.folds > 1 else "standard error"

    def outcome(self, method: str, fold: int, line: ProgressLine) -> Outcome:
        (training, held), (own_training, unseen) = self._splits[fold], self._unseen[fold]
        solved, queries, documents = self._mapped(method, training, held.X)
        outcome = self._scored(solved, queries, documents, held, "all")
        if not len(unseen.answered):
            return outcome
        solved = Outcome({})
        if own_training is not training:
            solved, queries, documents = self._mapped(method, own_training, unseen.X)
        return outcome._replace(unseen=self._scored(solved, queries, documents, unseen, UNSEEN))

    def _mapped(
        self, method: str, training: _Queries, queries: Floats
    ) -> tuple[Outcome, Floats, Floats]:
        """Return how any solve went, and the queries and the documents as the method maps them."""
        documents = self._documents
        if method == _UNTOUCHED:
            return Outcome({}), queries, documents
        if method == "cosine":
            return Outcome({}), normalize(queries), normalize(documents)
        adapter = adapter_for(self._args, method).set_params(verbose=bool(self._args.verbose))
        began = clock()
        with warnings.catch_warnings():  # Held-out queries have no match here, by design.
            warnings.filterwarnings("ignore", ".* queries ha(s|ve) no match", DataWarning)
            result = adapter.fit(training.X, documents, training.matches, training.grades).result_
        solved = Outcome({}, clock() - began, result.gap, result.status)
        return solved, queries @ adapter.query_map_.T, documents @ adapter.document_map_.T

    def _scored(
        self, outcome: Outcome, queries: Floats, documents: Floats, held: _Queries, group: str
    ) -> Outcome:
        found = scores_by_query(queries, documents, held.matches, held.grades)
        scores = {key: found[title] for key, title in self.titles.items()}
        outcome = outcome._replace(scores={key: float(each.mean()) for key, each in scores.items()})
        if self.folds > 1 or len(held.answered) == 1:
            return outcome
        before = self._untouched.setdefault(group, scores)
        errors = {key: (sem(each), sem(each - before[key])) for key, each in scores.items()}
        return outcome._replace(errors=errors)


def _unseen(training: _Queries, held: _Queries) -> _Queries:
    """Return the held-out queries none of whose documents has a training match."""
    queries, documents = held.positive.T
    return held.without(queries[np.isin(documents, training.positive[:, 1])])


def _document_folds(corpus: Corpus, count: int, seed: int) -> list[_Split]:
    """Hold out queries by their first document, and train on no match of any of their documents.

    There are no folds if every document has a match, as no query can then want an unseen one.
    """
    whole, splits = _Queries(corpus.queries.X, corpus.matches, corpus.grades), []
    if len(np.unique(whole.positive[:, 1])) == len(corpus.documents.X):
        return []
    queries, first = np.unique(whole.positive[:, 0], return_index=True)
    documents = whole.positive[first, 1]
    for group in np.array_split(
        np.random.default_rng(seed).permutation(np.unique(documents)), count
    ):
        rest, held = whole.split(queries[np.isin(documents, group)])
        rest = rest.rows((rest.grades == 0) | ~np.isin(rest.matches[:, 1], held.positive[:, 1]))
        # A fold that leaves nothing to train on scores no query.
        splits.append((rest, held if len(rest.answered) else rest))
    return splits


def _folds(corpus: Corpus, args: Namespace) -> tuple[list[_Split], str]:
    if args.test is not None or args.test_skip_lines is not None:
        raise ValueError("--test needs --test-matches, and --test-skip-lines needs both.")
    count = checks.as_count(DEFAULT_FOLDS if args.folds is None else args.folds, "--folds", least=2)
    X, matches, grades = whole = _Queries(corpus.queries.X, corpus.matches, corpus.grades)
    answered = Matches.checked(matches, grades, len(X), len(corpus.documents.X)).answered()
    if len(answered) < count:
        raise ValueError(
            f"{count} folds need as many queries with a match, and there are {len(answered)}. "
            "Lower --folds, or pass --test-matches."
        )
    splitter = KFold(
        count, shuffle=True, random_state=checks.as_count(args.seed, "--seed", least=0)
    )
    splits = [whole.split(answered[test]) for _, test in splitter.split(answered)]
    return splits, f"{count} folds of the queries"


def _given(corpus: Corpus, args: Namespace) -> tuple[list[_Split], str]:
    if args.folds is not None:
        raise ValueError("--folds does not apply with --test-matches.")
    if args.test is None and args.test_skip_lines is not None:
        raise ValueError("--test-skip-lines needs --test.")
    queries, rows = corpus.queries, corpus.query_rows
    if args.test is not None:
        queries, rows = read_queries(replace(Source.held_out(args), shared=rows.source.shared))
        queries = aligned(queries, args.test, corpus.queries, args.data)
    path, first = args.test_matches, corpus.first_number
    matches, grades, *_ = read_matches(path, rows, corpus.document_rows, first)
    training = _Queries(corpus.queries.X, corpus.matches, corpus.grades)
    held = _Queries(queries.X, matches, grades)
    unused = sum(len(each.X) - len(each.answered) for each in (training, held))
    if args.test is None:
        both = len(np.intersect1d(held.answered, training.answered))
        unused += both - len(queries.X)
        if both:
            warn(
                f"{args.test_matches} shares {counted(both, 'query')} with {args.matches}, so the "
                "scores are too high. If it is about other queries, name their file with --test.",
                DataWarning,
            )
    if unused:
        warn(f"Left out {counted(unused, 'query')} with no match.", DataWarning)
    return [(training, held)], f"{counted(len(held.answered), 'query')} of {args.test_matches}"

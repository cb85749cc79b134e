"""Maps learned from matches, scored by how they rank all documents for held-out queries."""

from argparse import Namespace
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import sem
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

from ...problems.rows.matches import Matches
from ...problems.support import checks
from ...problems.support.arrays import Floats, Ints
from ...problems.support.clock import clock
from ...problems.support.errors import DataWarning, warn
from ...ranking import SCORES, have_one_length
from ...solvers.monitor.log import ProgressLine
from ..arguments import DEFAULT_FOLDS, SIDES
from ..reading.corpus import Corpus, aligned, read_queries
from ..reading.matches import read_matches
from ..reading.source import Source
from ..report import counted
from ..retrieval import adapter_for, load_corpus, scores_by_query
from .summary import Outcome

_UNTOUCHED = "untouched"


class _Queries(NamedTuple):
    """Vectors that each have a match, with their (m, 2) matches and (m,) grades."""

    X: Floats
    matches: Ints
    grades: Floats

    @classmethod
    def answered(cls, X: Floats, matches: Ints, grades: Floats) -> "_Queries":
        used, numbers = np.unique(matches[:, 0], return_inverse=True)
        return cls(X[used], np.column_stack([numbers, matches[:, 1]]), grades)


class RetrievalTrials:
    """See `Trials`."""

    def __init__(self, args: Namespace):
        self._args, corpus = args, load_corpus(args, args.side)
        self._documents = corpus.documents.X
        split = _folds if args.test_matches is None else _given
        self._splits, self.held_out = split(corpus, args)
        self._untouched: dict[str, Floats] = {}
        # Where the lengths differ, part of a gain may come from ignoring them.
        baselines = [_UNTOUCHED, *["cosine"] * (not have_one_length(self._documents))]
        self.methods = [*baselines, *([args.side] if args.side else SIDES)]
        self.folds = len(self._splits)
        self.titles = {title.lower().replace("@", "_at_"): title for title in SCORES}
        self.gains = list(self.titles)[:1]
        self.subject, self.note = f"{args.data}: {corpus.summary}", ""
        if args.n_components is not None:
            self.held_out += f", with {counted(args.n_components, 'component')} for both"
        self.spread = "standard deviation between folds" if self.folds > 1 else "standard error"

    def outcome(self, method: str, fold: int, line: ProgressLine) -> Outcome:
        training, held = self._splits[fold]
        queries, documents, outcome = held.X, self._documents, Outcome({})
        if method == "cosine":
            queries, documents = normalize(queries), normalize(documents)
        elif method != _UNTOUCHED:
            adapter = adapter_for(self._args, method).set_params(verbose=bool(self._args.verbose))
            began = clock()
            result = adapter.fit(training.X, documents, training.matches, training.grades).result_
            outcome = Outcome({}, clock() - began, result.gap, result.status)
            queries, documents = queries @ adapter.query_map_.T, documents @ adapter.document_map_.T
        found = scores_by_query(queries, documents, held.matches, held.grades)
        scores = {key: found[title] for key, title in self.titles.items()}
        outcome = outcome._replace(scores={key: float(each.mean()) for key, each in scores.items()})
        if self.folds > 1 or len(queries) == 1:
            return outcome
        self._untouched = self._untouched or scores
        errors = {
            key: (sem(each), sem(each - self._untouched[key])) for key, each in scores.items()
        }
        return outcome._replace(errors=errors)


def _folds(corpus: Corpus, args: Namespace) -> tuple[list[tuple[_Queries, _Queries]], str]:
    if args.test is not None or args.test_skip_lines is not None:
        raise ValueError("--test needs --test-matches, and --test-skip-lines needs both.")
    count = checks.as_count(DEFAULT_FOLDS if args.folds is None else args.folds, "--folds", least=2)
    X, matches, grades = corpus.queries.X, corpus.matches, corpus.grades
    answered = Matches.checked(matches, grades, len(X), len(corpus.documents.X)).answered()
    if len(answered) < count:
        raise ValueError(
            f"{count} folds need as many queries with a match, and there are {len(answered)}. "
            "Lower --folds, or pass --test-matches."
        )
    splitter = KFold(
        count, shuffle=True, random_state=checks.as_count(args.seed, "--seed", least=0)
    )
    splits = []
    for _, test in splitter.split(answered):
        held = np.isin(matches[:, 0], answered[test])
        training, scored = (
            _Queries.answered(X, matches[each], grades[each]) for each in (~held, held)
        )
        splits.append((training, scored))
    return splits, f"{count} folds of the queries"


def _given(corpus: Corpus, args: Namespace) -> tuple[list[tuple[_Queries, _Queries]], str]:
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
    training = _Queries.answered(corpus.queries.X, corpus.matches, corpus.grades)
    held = _Queries.answered(queries.X, matches, grades)
    unused = len(corpus.queries.X) - len(training.X) + len(queries.X) - len(held.X)
    if args.test is None:
        both = len(np.intersect1d(matches[:, 0], corpus.matches[:, 0]))
        unused += both - len(queries.X)
        if both:
            warn(
                f"{args.test_matches} shares {counted(both, 'query')} with {args.matches}, so the "
                "scores are too high. If it is about other queries, name their file with --test.",
                DataWarning,
            )
    if unused:
        warn(f"Left out {counted(unused, 'query')} with no match.", DataWarning)
    return [(training, held)], f"{counted(len(held.X), 'query')} of {args.test_matches}"

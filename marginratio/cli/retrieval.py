"""From the flags of a command with --matches to a corpus and a `RetrievalAdapter`."""

from argparse import Namespace
from typing import Any

from ..estimators import RetrievalAdapter
from ..problems.rows.matches import Matches
from ..problems.support.arrays import Floats, Ints
from ..ranking import ranking_scores
from ..solvers.driver.log import ProgressLine
from .arguments import Unchosen, flag
from .reading.corpus import Corpus, read_corpus
from .task import builder_options, component_count, solve_options, supervision

_TAKEN = ("lam", "beta", "diagonal")
_NOT_TAKEN = (
    *("pairs", "triplets", "label", "labels", "test_labels"),
    *("problem", "problems", "standardize", "warm_start", "trace"),
)


def load_corpus(args: Namespace, side: str | None) -> Corpus:
    """Refuse the flags that do not apply to this side, or else to both, and read the files."""
    supervision(args)
    for option in (*_NOT_TAKEN, *sorted(builder_options() - set(_TAKEN))):
        value = getattr(args, option, None)
        if value is not None and value is not False and not isinstance(value, Unchosen):
            raise ValueError(f"{flag(option)} does not apply with --matches.")
    if side == "queries" and (options := _options_of_both(args)):
        raise ValueError(
            f"{flag(min(options))} needs --side both, as --side queries learns a square map and "
            "leaves the documents as they are."
        )
    with ProgressLine(args.verbose is not False) as line:
        line.begin("reading")
        corpus = read_corpus(args)
    component_count(args, corpus.queries.X.shape[1])
    return corpus


def adapter_for(args: Namespace, side: Any) -> RetrievalAdapter:
    own = _options_of_both(args) if side == "both" else {}
    return RetrievalAdapter(side, lam=args.lam, beta=args.beta, **own, **solve_options(args))


def scores_by_query(
    queries: Floats, documents: Floats, pairs: Ints, grades: Floats
) -> dict[str, Floats]:
    """Return each of the ranking scores, for each query that has a match."""
    matches = Matches.checked(pairs, grades, len(queries), len(documents))
    return ranking_scores(queries.astype(float), documents, matches)


def _options_of_both(args: Namespace) -> dict[str, Any]:
    defaults = {"n_components": None, "diagonal": False, "solver": "auto"}
    return {name: getattr(args, name) for name in defaults if getattr(args, name) != defaults[name]}

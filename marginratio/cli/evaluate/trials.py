"""Learn by each method on each fold, beside baselines that need no learning, and score it."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import mode, sem
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from ...advice import has_few_points
from ...estimators import RetrievalAdapter
from ...problems.rows.distances import distances
from ...problems.support import checks
from ...problems.support.arrays import Bools, Floats
from ...problems.support.clock import clock
from ...problems.support.errors import DataWarning, warn
from ...ranking import SCORES, have_one_length
from ...solvers.driver.log import ProgressLine
from ...solvers.result import Status, low_rank_of
from ..arguments import EVALUATED_FOR, SIDES
from ..reading.dataset import Dataset
from ..reading.links import Links
from ..report import counted
from ..task import (
    Scaling,
    Task,
    component_count,
    load,
    method_arguments,
    scores_by_query,
    subject,
    supervision,
    warn_if_few_points,
)
from .splits import answered, choose_splits

UNSEEN = "unseen"
_Map = Callable[[Floats], Floats]
# The search's cost grows with R, and nobody reads a list of results further than this.
DEEPEST_RANK = 100


class Outcome(NamedTuple):
    """One method on one split. A baseline has no solve, and so no gap or status.

    `errors` may hold the standard errors of each score and of its gain. `unseen` is the outcome
    for queries whose documents had no training match.
    """

    scores: dict[str, float]
    seconds: float | None = None
    gap: float | None = None
    status: Status | None = None
    errors: dict[str, tuple[float, float]] | None = None
    unseen: "Outcome | None" = None


class _Learned(NamedTuple):
    """A method's maps of the points and of any documents, and how any solve went."""

    training: Dataset
    points: _Map
    documents: _Map
    solved: Outcome = Outcome({})


class Trials:
    """Some methods, and the splits to score them on.

    Attributes
    ----------
    methods : list of str
        In the order in which they run, from the one that gains are measured against.
    folds : int
    titles : dict
        Each score's title, by its key in JSON.
    gains : list of str
        The scores whose gains the table shows too.
    subject, held_out, spread, note : str
        For the heading: the data, what is held out, what stands in brackets, and a caveat. The
        last two may be empty.
    """

    def __init__(self, args: Namespace):
        if (kind := supervision(args)) == "matches":
            learned: Sequence[str] = [args.side] if args.side else SIDES
        else:
            checks.as_count(args.voters, "--voters")
            learned = args.problems or EVALUATED_FOR[kind]
        self._args, self._arguments = args, method_arguments(args, learned)
        data = load(args)
        self._count = component_count(args, data.X.shape[1])
        splits = self._splits = choose_splits(data, args)
        self._first_scores: dict[str, dict[str, Floats]] = {}
        self.folds, self.subject, self.held_out = (
            len(splits.folds),
            subject(args, data),
            splits.summary,
        )
        self.spread, self.note = "standard deviation between folds" * (self.folds > 1), ""
        if kind == "matches":
            # Where the lengths differ, part of a gain may come from ignoring them.
            cosine = ["cosine"] * (not have_one_length(data.documents.X))
            self.methods, reduced = ["untouched", *cosine, *learned], "both"
            self.titles = {title.lower().replace("@", "_at_"): title for title in SCORES}
            self.spread = self.spread or "standard error"
            self.note = splits.note and f"{UNSEEN}: {splits.note}"
        else:
            self.methods, reduced = self._metric_methods(), "pca and the problems"
            self.titles = {"accuracy": f"{splits.voters}-NN accuracy", "map_at_r": "MAP@R"}
        if kind in ("pairs", "triplets"):
            self.titles = {"auc": "AUC"}
            self.note = (
                f"The AUC is on such {kind} alone, and does not measure retrieval. For that, use "
                "--documents and --matches."
            )
            if args.json:
                warn(self.note, DataWarning)
        self.gains = list(self.titles)[: 1 if kind == "matches" else None]
        if args.n_components is not None:
            self.held_out += f", with {counted(self._count, 'component')} for {reduced}"

    def outcome(self, method: str, fold: int, line: ProgressLine) -> Outcome:
        splits = self._splits
        training, held = splits.folds[fold]
        learned = self._learn(method, training, line)
        outcome = self._scored(learned, held, "all")
        if not splits.unseen or not len(answered(splits.data.links, splits.unseen[fold][1])):
            return outcome
        own_training, unseen = splits.unseen[fold]
        if own_training is training:
            learned = learned._replace(solved=Outcome({}))
        else:
            learned = self._learn(method, own_training, line)
        return outcome._replace(unseen=self._scored(learned, unseen, UNSEEN))

    def _metric_methods(self) -> list[str]:
        args, problems = self._args, list(self._arguments)
        training = self._splits.data.select(self._splits.folds[0][0]).X
        if args.problems is None and has_few_points(training):
            # Those with a penalty overfit least, so the likeliest gain shows before the long waits.
            problems.sort(key=lambda name: name not in ("soft-lmnn", "lmml"))
        for name in problems:
            warn_if_few_points(args, name, training)
        baselines = ["euclidean", *["z-scored"] * (not args.standardize)]
        return [*baselines, *["pca"] * (args.n_components is not None), *problems]

    def _learn(self, method: str, which: Bools, line: ProgressLine) -> _Learned:
        args, training = self._args, self._splits.data.select(which)
        if method == "cosine":
            return _Learned(training, lambda X: _unit(X, 0), lambda X: _unit(X, 1))
        if method not in self._arguments:
            mapped = self._baseline(method, training.X)
            return _Learned(training, mapped, mapped)
        began = clock()
        task = Task.of(args, method, self._arguments[method], training, bool(args.verbose))
        callback = (lambda record, _: line.record(record)) if line.is_shown else None
        with warnings.catch_warnings():  # Held-out queries have no match here, by design.
            warnings.filterwarnings("ignore", ".* queries ha(s|ve) no match", DataWarning)
            result = task.solve(args.solver, quietly=True, callback=callback)
        solved = Outcome({}, clock() - began, result.gap, result.status)
        if isinstance(task.learner, RetrievalAdapter):
            left, right = task.learner.query_map_, task.learner.document_map_
        else:
            left = right = low_rank_of(result).components(min(self._count, max(result.rank, 1)))
        scaled = task.scaling.apply
        return _Learned(training, lambda X: scaled(X) @ left.T, lambda X: X @ right.T, solved)

    def _baseline(self, method: str, X: Floats) -> _Map:
        """Return the map that does nothing, or one that might give the same gain with no labels."""
        scaled = (
            Scaling.of(X) if self._args.standardize or method == "z-scored" else Scaling()
        ).apply
        if method != "pca":
            return scaled
        X = scaled(X)
        axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][: self._count]
        return lambda points: scaled(points) @ axes.T

    def _scored(self, learned: _Learned, which: Bools, group: str) -> Outcome:
        training, points, documents, outcome = learned
        held = self._splits.data.select(which)
        X, voters = points(held.X), self._splits.voters
        if held.links is None:
            means = neighbour_scores(points(training.X), training.y, X, held.y, voters)
            return outcome._replace(scores=means)
        if held.documents is None:
            return outcome._replace(scores={"auc": _tuple_auc(X, held.links)})
        found = scores_by_query(X, documents(held.documents.X), held)
        scores = {key: found[title] for key, title in self.titles.items()}
        outcome = outcome._replace(scores={key: float(each.mean()) for key, each in scores.items()})
        if self.folds > 1 or len(answered(self._splits.data.links, which)) == 1:
            return outcome
        before = self._first_scores.setdefault(group, scores)
        errors = {key: (sem(each), sem(each - before[key])) for key, each in scores.items()}
        return outcome._replace(errors=errors)


def _unit(X: Floats, if_zero: float) -> Floats:
    """Scale to length 1. One more feature can put a zero vector at a right angle to all others."""
    return np.column_stack([normalize(X.astype(float)), if_zero * ~X.any(axis=1)])


def neighbour_scores(
    train: Floats, y_train: np.ndarray, test: Floats, y_test: np.ndarray, voters: int
) -> dict[str, float]:
    """Return the accuracy of a neighbour vote and the MAP@R, by Euclidean distance."""
    codes = np.unique(np.concatenate([y_train, y_test]), return_inverse=True)[1]
    known, wanted = codes[: len(train)], codes[len(train) :]
    # The search expands squares, so a large offset would cost it its digits.
    origin = np.median(train, axis=0)
    train, test = train - origin, test - origin
    # KNeighborsClassifier would warn that many small classes look like a regression target.
    search = NearestNeighbors(n_neighbors=min(voters, len(train))).fit(train)
    votes = mode(known[search.kneighbors(test, return_distance=False)], axis=1).mode

    depths = np.minimum(np.bincount(known, minlength=codes.max() + 1)[wanted], DEEPEST_RANK)
    ranks = np.arange(1, max(depths.max(), 1) + 1)
    found = search.kneighbors(test, len(ranks), return_distance=False)
    hits = (known[found] == wanted[:, None]) & (ranks <= depths[:, None])
    precisions = (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / np.maximum(depths, 1)
    return {"accuracy": float(np.mean(votes == wanted)), "map_at_r": float(precisions.mean())}


def _tuple_auc(X: Floats, links: Links) -> float:
    """Return how often a similar pair is nearer than a dissimilar one. A tie counts half."""
    anchor, *partners = np.ascontiguousarray(links.indices.T)
    lengths = [distances(np.array(X, order="C"), anchor, each) for each in partners]
    if links.similar is not None:
        return float(roc_auc_score(links.similar, -lengths[0], sample_weight=links.weights))
    return float(np.average(np.sign(lengths[1] - lengths[0]) + 1, weights=links.weights) / 2)

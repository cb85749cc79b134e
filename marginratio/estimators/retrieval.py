"""`RetrievalAdapter`: maps for queries and documents, learned from a list of matches."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import KFold
from sklearn.utils.validation import check_is_fitted, validate_data

from marginratio.problems import Problem
from marginratio.problems.builders.budget import within
from marginratio.problems.builders.retrieval import (
    DEFAULT_LAM,
    Collection,
    metric_problem,
    resolved_beta,
)
from marginratio.problems.query_map import QueryMapProblem
from marginratio.problems.support.arrays import Floats, Ints
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.checks import as_flag, as_indices, as_number, check_choice
from marginratio.problems.support.clock import clock
from marginratio.problems.support.errors import DataWarning, warn
from marginratio.problems.support.workers import Workers
from marginratio.ranking import NDCG, for_dot_index, have_one_length, ranking_scores
from marginratio.solvers.components import canonical_rows, diagonal_components
from marginratio.solvers.driver.log import building_budget
from marginratio.solvers.models.query_map import QUERY_MAP_SOLVER, solve_query_map
from marginratio.solvers.options import Options, checked_options
from marginratio.solvers.result import Result, feature_count
from marginratio.solvers.solve import solve_quietly
from marginratio.solvers.storage import Maps, load_maps

from .arguments import SolverArguments, estimator
from .cross_validated import best_setting, cross_validate
from .learner import warn_if_short
from .transformer import check_n_components, mapped
from .validation import validate_new_points

_DEFAULT_LAMS = {"queries": 20.0, "both": DEFAULT_LAM}
_LAM_FACTORS = (16.0, 4.0, 1.0, 0.25)  # Of the default. Each solve starts from the one before.
_FOLDS = 4
_ENOUGH_HELD_OUT = 1000  # Queries, on which two settings' mean nDCG compare to about half a point
_FOLD_TOLERANCE = 1e-3  # A ranking has settled by this gap.
_ENOUGH_FOR_AXES = 10_000  # Documents: ten for each feature of a large embedding
_SAVED_FIELDS = ("status", "message", "objective", "lower_bound", "gap", "iterations", "timings")


@estimator
class RetrievalAdapter(SolverArguments):
    """Linear maps under which each query's nearest documents are those that answer it.

    It needs no negatives: the loss is a softmax over the documents that the matches name. Any
    other document could only be pushed away, though new queries may want it.

    Parameters
    ----------
    side : {"queries", "both"}, default "queries"
        "queries" maps the queries alone, so that stored documents stay as they are. "both" solves
        `marginratio.problems.retrieval` for one map of both, which can be cut to fewer dimensions.
    lam : float or "auto", optional
        The weight of the penalty; a larger one changes the vectors less. The default is 20 for
        "queries" and 4 for "both". "auto" tries 16, 4, 1 and 1/4 times that, and no map at all, and
        keeps the best nDCG@10 on held-out queries, against the whole corpus.
    beta : float, optional
        The softmax's scale for squared distances. The default is the one with the least loss.
    n_components : int, optional
        With "both", keep this many dimensions: those in which the mapped corpus varies most.
    index : {"l2", "dot"}, default "l2"
        The kind of index that the transforms are for. "dot" appends one feature, with which inner
        products give the learned order. With "queries" and documents of one length, none is needed.
    diagonal : bool, default False
        With "both", learn one weight per feature.
    solver : str or solver object, default "auto"
        With "both", as for `marginratio.solve`.
    tol, max_iter, time_limit, n_jobs, verbose
        As for `marginratio.solve`. The limits apply to each solve.

    Attributes
    ----------
    query_map_, document_map_ : ndarray of shape (n_components, n_features)
        ``Q @ query_map_.T`` and ``D @ document_map_.T`` are the vectors for an L2 index.
    needs_length_ : bool
        Whether `index="dot"` appends its feature.
    beta_, lam_ : float
        `lam_` is infinite if there is no map, as "auto" chose none or no documents compete.
    result_ : Result
        With "queries", its `components` is the query map.
    header_ : dict
        After `load`, in place of `result_`: the file's header, with the status and the gap.
    n_iter_ : int
    cv_scores_ : dict
        With `lam="auto"`, the held-out nDCG@10 of each lam, unless no documents compete.
    """

    side: Literal["queries", "both"] = field(default="queries", kw_only=False)
    lam: float | Literal["auto"] | None = None
    beta: float | None = None
    n_components: int | None = None
    index: Literal["l2", "dot"] = "l2"

    def fit(
        self,
        queries: ArrayLike,
        documents: ArrayLike,
        matches: ArrayLike,
        grades: ArrayLike | None = None,
        *,
        own_documents: ArrayLike | None = None,
    ) -> Self:
        """Learn the maps.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Those with no match are left out, with a warning.
        documents : array-like of shape (n_documents, n_features)
            The whole corpus. Only those that `matches` names, at any grade, compete in the fit.
        matches : array-like of int with shape (n_matches, 2)
            A query's number and a document's. A repeated match counts once, with its highest grade.
        grades : array-like of shape (n_matches,), optional
            How well each document answers its query. 0 or less is no match. The default is 1.
        own_documents : array-like of int with shape (n_queries,), optional
            For a query that is also in the corpus, its number there, and else -1. That document
            does not compete for that query, unless it is among its matches.

        Returns
        -------
        self

        Warns
        -----
        DataWarning
            If every query matches every named document. The maps then keep the order as it is.
        """
        last_map, header = (self.__dict__.pop(name, None) for name in ("query_map_", "header_"))
        self.__dict__.pop("cv_scores_", None)
        options, lam = self._options(), self._checked_settings()
        whole = Collection.checked(queries, documents, matches, grades, own_documents)
        judged = as_indices(matches, "matches", 2)
        collection = whole.answered().of_documents(np.unique(judged[:, 1]))
        validate_data(self, queries, skip_check_array=True)
        check_n_components(self.n_components, collection.queries)
        self.needs_length_ = self.side == "both" or not have_one_length(whole.documents)
        if self.side == "queries" and self.needs_length_:
            warn(
                "The documents' lengths differ, so with the stored vectors only an L2 index keeps "
                "the learned order. For a cosine index, scale them to unit length before the fit; "
                'for inner products, index the output of transform_documents with index="dot".',
                DataWarning,
            )
        began = clock()
        if idle := not len(collection.contested()):
            self.beta_ = as_number(1.0 if self.beta is None else self.beta, "beta", positive=True)
            lam = math.inf
            warn(
                "Every query matches every document that the matches name, so none compete and "
                "the map is the identity. Add queries that other documents answer, or name some "
                "wrong documents with a grade of 0.",
                DataWarning,
            )
        else:
            with within(building_budget(options)):
                self.beta_ = resolved_beta(collection, self.beta)
        spent, start = clock() - began, self._start(last_map, header)
        self.lam_, gaps = self._choose_lam(whole, judged, options) if lam is None else (lam, [])
        points = self._axis_points(collection, whole)
        del whole  # The solve has no need of the corpus, which may be large.
        solve = self._solver(collection, options, spent)
        self.result_ = solve(self.lam_, start)
        self.n_iter_ = self.result_.iterations
        warn_if_short(type(self).__name__, self.result_, gaps, max(self.tol, _FOLD_TOLERANCE))
        query_map, self.document_map_ = self._maps(self.result_, points)
        if idle and self.n_components is None:
            query_map, self.document_map_ = np.eye(len(query_map)), np.eye(len(query_map))
        self.query_map_ = query_map
        return self

    def transform_queries(self, queries: ArrayLike) -> NDArray[np.floating]:
        """Return the vectors to search an index of the kind `index` with.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_components), or one column wider for "dot"
            float32 if the queries are, and else float64.
        """
        return self._for_index(self._map_queries(queries), "queries")

    def transform_documents(self, documents: ArrayLike) -> NDArray[np.floating]:
        """Return the vectors to store in an index of the kind `index`.

        Parameters
        ----------
        documents : array-like of shape (n_documents, n_features)

        Returns
        -------
        ndarray of shape (n_documents, n_components), or one column wider for "dot"
            float32 if the documents are, and else float64.
        """
        vectors = self._map_documents(documents)
        if self.index == "dot" and not self.needs_length_ and not have_one_length(vectors):
            warn(
                "These documents' lengths differ, though those of the fit did not, so inner "
                "products will not give the learned order. Scale them alike, or use an L2 index.",
                DataWarning,
            )
        return self._for_index(vectors, "documents")

    def score(
        self,
        queries: ArrayLike,
        documents: ArrayLike,
        matches: ArrayLike,
        grades: ArrayLike | None = None,
        *,
        own_documents: ArrayLike | None = None,
    ) -> float:
        """Return the mean nDCG@10 of an exact search, from 0 to 1.

        Parameters
        ----------
        queries, documents, matches, grades, own_documents
            As for `fit`. A match's gain is its grade, and ties count as the mean over their orders.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        collection = Collection.checked(
            queries, documents, matches, grades, own_documents
        ).answered()
        validate_data(self, queries, reset=False, skip_check_array=True)
        return float(self._ndcg((self.query_map_, self.document_map_), collection).mean())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the maps to one .npz file, atomically, as `marginratio solve --matches` does.

        Parameters
        ----------
        path : str or path
            Used as given, with no suffix added.
        """
        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", ())) or None
        header = getattr(self, "header_", None) or self._summary(self.result_)
        header = {"query_features": names, "document_features": names} | header
        header |= {"index": self.index, "diagonal": bool(self.diagonal)}
        Maps(self.query_map_, self.document_map_, header).save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` or `marginratio solve --matches` wrote.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        RetrievalAdapter
            Fitted, with `header_` in place of `result_`.

        Raises
        ------
        ValueError
            If the file is damaged, holds no maps, or comes from a newer release.
        """
        query_map, document_map, header = load_maps(path)
        rows, p = query_map.shape
        settings = header.keys() & {"side", "lam", "beta", "index", "diagonal"}
        self = cls(**{name: header[name] for name in settings})
        self.n_components, self.n_features_in_ = rows if rows < p else None, p
        self.query_map_, self.document_map_, self.header_ = query_map, document_map, header
        self.lam_, self.beta_ = header["lam"] or math.inf, header["beta"]
        self.needs_length_, self.n_iter_ = header["needs_length"], header["iterations"]
        # Both transforms check a frame's columns against this one list.
        if (names := header["query_features"]) and header["document_features"] in (None, names):
            self.feature_names_in_ = np.array(names, object)
        return self

    def _summary(self, result: Result) -> dict[str, Any]:
        return {name: getattr(result, name) for name in _SAVED_FIELDS} | {
            "side": self.side,
            "lam": self.lam_ if self.lam_ < math.inf else None,
            "beta": self.beta_,
            "needs_length": self.needs_length_,
        }

    def _options(self) -> Options:
        names = "tol", "max_iter", "time_limit", "n_jobs", "verbose"
        # The number of features serves only to check a warm start, which is not among these.
        return checked_options(1, **{name: getattr(self, name) for name in names})

    def _checked_settings(self) -> float | None:
        """Raise unless the settings fit together, and return lam, or None for "auto"."""
        check_choice(self.side, "side", _DEFAULT_LAMS)
        check_choice(self.index, "index", ("l2", "dot"))
        as_flag(self.warm_start, "warm_start")
        of_both = {
            "n_components": self.n_components is not None,
            "diagonal": as_flag(self.diagonal, "diagonal"),
            "solver": self.solver != "auto",
        }
        if self.side == "queries" and any(of_both.values()):
            raise ValueError(
                f'{max(of_both, key=of_both.__getitem__)} needs side="both", as side="queries" '
                "learns a square map and leaves the documents as they are."
            )
        if isinstance(self.lam, str):
            check_choice(self.lam, "lam", ("auto",))
            return None
        return as_number(
            _DEFAULT_LAMS[self.side] if self.lam is None else self.lam, "lam", positive=True
        )

    def _start(self, last_map: Floats | None, header: dict[str, Any] | None) -> Any:
        """Return the last fit's result, or a loaded map or metric, if this fit starts from it."""
        start: Any = getattr(self, "result_", None)
        if header and last_map is not None:
            side, width = header["side"], last_map.shape[1]
            start = last_map if side == "queries" else last_map.T @ last_map
        elif start is not None:
            side = "queries" if start.solver == QUERY_MAP_SOLVER else "both"
            width = feature_count(start)
        if start is None or not self.warm_start or side != self.side:
            return None
        if width != self.n_features_in_:
            raise ValueError(
                f"warm_start needs the {width} features of the last fit, not {self.n_features_in_}."
            )
        return start

    def _solver(
        self, collection: Collection, options: Options, spent: float = 0.0
    ) -> Callable[[float, Any], Result]:
        """Return a function that solves for a lam, from a start. An infinite lam gives no map."""
        if not len(collection.contested()):
            # No map is then the optimum for any lam. It ignores the loss, but stating a problem
            # takes an impostor, so a document is listed twice.
            twice = np.append(0, np.arange(len(collection.documents)))
            no_map = self._solver(collection.of_documents(twice), options, spent)
            return lambda lam, start: no_map(math.inf, None)
        if self.side == "queries":
            with one_blas_thread():
                problem = QueryMapProblem(collection, self.beta_)
            return lambda lam, start: solve_query_map(problem, lam, options, start, spent)

        def solve(lam: float, start: Result | None) -> Result:
            finite = lam if lam < math.inf else 1.0
            stated = metric_problem(collection, finite, self.beta_, self.diagonal)
            if lam == math.inf:  # Only the LogDet penalty is left.
                stated = Problem(stated.X, stated.terms[:1], diagonal=stated.diagonal)
            given = vars(options) | {"warm_start": start}
            return solve_quietly(stated, self.solver, spent, **given)

        return solve

    def _choose_lam(
        self, whole: Collection, judged: Ints, options: Options
    ) -> tuple[float, list[float]]:
        """Return the lam that ranks held-out queries best, and the gaps of the solves."""
        lams = [math.inf, *(factor * _DEFAULT_LAMS[self.side] for factor in _LAM_FACTORS)]
        options = replace(options, tol=max(options.tol, _FOLD_TOLERANCE))

        def trials(training: Collection) -> Iterator[tuple[tuple[Floats, Floats], list[float]]]:
            solve, result = self._solver(training, options), None
            points = self._axis_points(training, whole)
            for lam in lams:
                result = solve(lam, result)
                yield self._maps(result, points), [result.gap]

        by_query, gaps = cross_validate(_folds(whole, judged), trials, self._ndcg)
        self.cv_scores_ = dict(zip(lams, by_query.mean(axis=1).tolist(), strict=True))
        return lams[best_setting(by_query)], gaps

    def _axis_points(self, fitted: Collection, whole: Collection) -> Floats | None:
        """Return points to order the components by, if the fit saw only a part of the corpus."""
        if self.side == "queries" or len(fitted.documents) == len(whole.documents):
            return None
        step = math.ceil(len(whole.documents) / _ENOUGH_FOR_AXES)
        return np.vstack([fitted.queries, whole.documents[::step]])

    def _maps(self, result: Result, points: Floats | None) -> tuple[Floats, Floats]:
        if self.side == "queries":
            return result.components.copy(), np.eye(result.rank)
        components = result.components
        if points is not None and self.diagonal:
            components = diagonal_components(result.metric.diagonal(), points)
        elif points is not None:
            with one_blas_thread():
                components = canonical_rows(components.T, points)
        components = components[: self.n_components]
        return components.copy(), components.copy()

    def _ndcg(self, maps: tuple[Floats, Floats], collection: Collection) -> Floats:
        (query_map, document_map), (queries, documents, matches) = maps, collection
        with one_blas_thread(), closing(Workers(self._options().n_jobs)) as workers:
            documents = documents if _is_identity(document_map) else documents @ document_map.T
            return ranking_scores(queries @ query_map.T, documents, matches, workers)[NDCG]

    def _map_queries(self, queries: ArrayLike) -> NDArray[np.floating]:
        points = validate_new_points(self, queries)
        return mapped(points, self.query_map_, points.dtype)

    def _map_documents(self, documents: ArrayLike) -> NDArray[np.floating]:
        points = validate_new_points(self, documents)
        if isinstance(points, np.ndarray) and _is_identity(self.document_map_):
            return np.array(points, order="C")
        return mapped(points, self.document_map_, points.dtype)

    def _for_index(self, vectors: NDArray[np.floating], role: str) -> NDArray[np.floating]:
        check_choice(self.index, "index", ("l2", "dot"))
        return (
            for_dot_index(vectors, role) if self.index == "dot" and self.needs_length_ else vectors
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "query_map_")


def _is_identity(matrix: Floats) -> bool:
    return np.array_equal(matrix, np.eye(matrix.shape[1]))


def _folds(whole: Collection, judged: Ints) -> Iterator[tuple[Collection, Collection]]:
    """Yield training and held-out queries, until enough have been held out.

    `judged` is the caller's (m, 2) matches, those of grade 0 included. The training queries come
    with the documents that the rows not held out name, and the others with the whole corpus.
    """
    contested = whole.contested()
    if len(contested) < _FOLDS:
        raise ValueError(
            f'lam="auto" needs at least {_FOLDS} queries with a match, not {len(contested)}.'
        )
    held = 0
    for training, held_out in KFold(_FOLDS, shuffle=True, random_state=0).split(contested):
        named = np.unique(judged[~np.isin(judged[:, 0], contested[held_out]), 1])
        fitted = whole.of_queries(contested[training]).of_documents(named)
        yield fitted, whole.of_queries(contested[held_out])
        if (held := held + len(held_out)) >= _ENOUGH_HELD_OUT:
            return

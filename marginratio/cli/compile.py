"""`marginratio compile`: fill the kernel cache, by taking each route of each solver a few steps."""

import warnings
from argparse import Namespace
from collections.abc import Callable

import numpy as np

from .. import problems
from ..estimators import (
    LocalMetricClassifier,
    MLIEClassifier,
    RetrievalAdapter,
    SmoothMLIEClassifier,
    SoftLMNN,
)
from ..problems.problem import Problem
from ..problems.rows.distances import distances
from ..problems.scan.boxes import LEAST_PAIRS_PER_POINT
from ..problems.support.arrays import Floats, Ints
from ..problems.support.clock import compile_seconds
from ..problems.support.kernel_cache import folder_of
from ..solvers.certificate.certify import certify
from ..solvers.solve import solve
from .report import ExitCode, show

_STEPS = 25  # These reach a second round.
_LOOSE, _TIGHT = 1e-2, 1e-9  # The solvers work in float32 at the one, and in float64 at the other.


def run(_: Namespace) -> ExitCode:
    if (folder := folder_of(distances)) is None:
        raise OSError("No folder for the kernels is writable. Set NUMBA_CACHE_DIR to one that is.")
    began = compile_seconds()
    with warnings.catch_warnings(action="ignore"):
        for name, part in _PARTS.items():
            show(name)
            part()
    where = folder.parents[2] if folder.name == "__pycache__" else folder.parent
    show(f"The kernels are under {where}. That took {compile_seconds() - began:.0f} s.")
    return ExitCode.DONE


def _classes(n: int, p: int, separation: float = 1.0) -> tuple[Floats, Ints]:
    rng, y = np.random.default_rng(0), np.arange(n) % 3
    return rng.normal(size=(n, p)) + separation * rng.normal(size=(3, p))[y], y


def _start(problem: Problem, *solvers: str) -> None:
    for solver in solvers:
        for tol in (_LOOSE, _TIGHT):
            result = solve(problem, solver, tol=tol, max_iter=_STEPS)
    certify(problem, result.metric, result.dual)


def _hinges() -> None:
    for diagonal in (False, True):
        for shape in ((150, 4), (60, 70)):
            X, y = _classes(*shape, separation=0.3)
            solvers = ("admm", "factored", "ipm")[: 2 + (shape[1] < 10)]
            _start(problems.margin_ratio(X, y, tail=0.1, diagonal=diagonal), *solvers)
            _start(problems.margin_ratio(X, y, slack="point", diagonal=diagonal), *solvers)
            for build in (problems.lmnn, problems.transfer):
                _start(build(X, y, diagonal=diagonal), *solvers)


def _other_losses() -> None:
    for shape in ((60, 4), (900, 128)):
        X, y = _classes(*shape, separation=0.2)
        SoftLMNN(max_iter=_STEPS, n_components=2, refit=True).fit(X, y)
        pairs = np.column_stack([np.arange(1, len(X)), np.arange(1, len(X)) // 2])
        _start(problems.itml(X, pairs, y[pairs[:, 0]] == y[pairs[:, 1]]), "auto")
    _start(problems.from_triplets(X[:60, :4], np.arange(60).reshape(-1, 3)), "auto")
    _start(problems.sparse_lmnn(*_classes(60, 4)), "auto", "admm")


def _many_points() -> None:
    # Classes that lie far apart give the scans little to do.
    X, y = _classes(3 * LEAST_PAIRS_PER_POINT + 3000, 3, separation=10.0)
    for build in (problems.margin_ratio, problems.lmnn, problems.soft_lmnn):
        solve(build(X, y), max_iter=_STEPS)


def _retrieval() -> None:
    for count, width in ((40, 8), (2000, 64)):
        documents = _classes(count, width)[0]
        queries = documents + np.random.default_rng(1).normal(size=documents.shape)
        matches = np.arange(count).repeat(2).reshape(-1, 2)
        for side in ("queries", "both"):
            model = RetrievalAdapter(side, max_iter=_STEPS).fit(queries, documents, matches)
            model.score(queries, documents, matches)


def _non_convex_models() -> None:
    X, y = _classes(60, 4)
    for kind in (LocalMetricClassifier, MLIEClassifier, SmoothMLIEClassifier):
        kind().fit(X, y).predict(X)


_PARTS: dict[str, Callable[[], None]] = {
    "Hinges and maxima, on each solver": _hinges,
    "Other losses": _other_losses,
    "Scans of many points": _many_points,
    "Retrieval": _retrieval,
    "Non-convex models": _non_convex_models,
}

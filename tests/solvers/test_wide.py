"""Many features: diagonal problems work on vectors, and limits hold."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import marginratio as mr
from marginratio import problems
from marginratio.estimators import LMML, LMNN, MarginRatio
from marginratio.problems.support import memory
from marginratio.solvers.admm.linear_step import ConjugateGradients
from marginratio.solvers.driver.monitor import Monitor
from tests.samples import BUILDERS, assert_agree, blobs, random_psd, reference_optimum


def with_logdet(X, y, **options):
    terms = [problems.LogDet(2.0, random_psd(X.shape[1])), problems.LogDet(1.0)]
    return problems.Problem(X, [*terms, problems.lmnn(X, y).terms[1]], **options)


def awkward_points():
    """Return points with a constant column, and one that is constant within each class."""
    X, y = blobs(24, 6)
    X[:, 1], X[:, 3] = 7.0, y == 0
    return X, y


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.parametrize("name", [*BUILDERS, "logdet", "soft-lmnn"])
def test_a_diagonal_problem_with_awkward_columns_has_clarabels_optimum(name):
    build = (BUILDERS | {"logdet": with_logdet, "soft-lmnn": problems.soft_lmnn})[name]
    problem = build(*awkward_points(), diagonal=True)
    results = [mr.solve(problem, solver) for solver in ("auto", "admm", "factored")]
    results.append(mr.solve(problem, warm_start=results[0]))
    assert_agree(results, 1e-4)
    assert results[0].objective == pytest.approx(reference_optimum(problem), rel=1e-4, abs=1e-7)
    assert mr.certify(problem, results[0].metric, results[0].dual).gap <= 1e-4
    assert type(results[0].metric) is type(results[0].dual.reference) is np.ndarray


@pytest.mark.parametrize("name", ["lmml", "transfer", "soft_lmnn"])
def test_few_points_give_the_optimum_of_their_span(name):
    """Zero columns change no distance, and at the optimum their block of M is the prior's."""
    X, y = blobs(20, 8)
    given = {"lmml": {}, "transfer": {"lam": 0.1, "beta": 0.5}, "soft_lmnn": {"beta": 0.5}}[name]
    narrow, wide = (
        getattr(problems, name)(points, y, **given)
        for points in (X, np.hstack([X, np.zeros((20, 82))]))
    )
    result = mr.solve(wide)
    assert_agree([mr.solve(narrow), result], 1e-4)
    assert mr.certify(wide, result.metric, result.dual).gap <= 1e-4
    assert result.rank >= 82 if given else result.rank <= 20
    assert (np.diff((wide.X @ result.components.T).var(axis=0)) <= 1e-12).all()


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.parametrize("features", [9, 30])
@pytest.mark.parametrize("name", ["lmml", "transfer", "soft_lmnn"])
def test_few_points_with_a_column_in_tiny_units_are_certified(name, features):
    """The column is too small for the penalty to allow it any effect."""
    X, y = np.random.default_rng(0).normal(size=(8, features)), np.arange(8) % 2
    tiny, zero = (
        getattr(problems, name)(X * np.append(np.ones(features - 1), unit), y)
        for unit in (1e-13, 0.0)
    )
    result = mr.solve(tiny)
    assert_agree([mr.solve(zero), result], 1e-4)
    assert mr.certify(tiny, result.metric, result.dual).gap <= 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_few_points_with_constant_columns_under_a_full_prior_agree_with_clarabel(seed):
    X, y = np.random.default_rng(seed).normal(size=(6, 10)), np.arange(6) % 2
    X[:, -2:] = 0.1  # Whitening leaves rounding in these, where there were zeros.
    penalty = problems.LogDet(1.0, random_psd(10, seed) + 0.01 * np.eye(10))
    problem = problems.Problem(X, [penalty, problems.lmnn(X, y, n_neighbors=2).terms[1]])
    assert_agree([mr.solve(problem), mr.solve(problem, "clarabel")], 1e-4)


def traced_peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("estimator", [LMML(), LMNN(diagonal=True), MarginRatio()], ids=repr)
@pytest.mark.parametrize("shape", [(500, 50_000), (40, 20_000), (8_000_000, 50)])
def test_an_estimator_refuses_before_it_allocates(estimator, shape, monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 4e9)
    X, y = sparse.coo_array(([1.0], ([0], [0])), shape), np.arange(shape[0]) % 2

    def fit():
        with pytest.raises(mr.TooLargeError, match="needs about"):
            estimator.fit(X, y)

    assert traced_peak(fit) < 1e6


@pytest.mark.parametrize("name", ["margin_ratio", "lmnn", "lmml", "transfer", "soft_lmnn"])
def test_builders_need_no_square_matrix_and_solve_refuses_one(name, monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 4e9)
    build, (X, y) = getattr(problems, name), blobs(12, 20_000)
    build(X[:, :3], y)  # Compiling allocates too.

    def solve():
        with pytest.raises(mr.TooLargeError, match="20,000 x 20,000"):
            mr.solve(build(X, y, diagonal=True))

    assert traced_peak(solve) < 40 * X.nbytes


def test_a_builder_refuses_points_that_it_cannot_copy(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 1e9)
    with pytest.raises(mr.TooLargeError, match=r"Copying X, of shape \(800000, 50\)"):
        problems.lmnn(np.broadcast_to(1.0, (800_000, 50)), np.arange(800_000) % 2)


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "diagonal"),
    [(name, False) for name in ("margin_ratio", "lmnn", "lmml")]
    + [(name, True) for name in ("margin_ratio", "lmnn", "lmml", "transfer", "soft_lmnn")],
)
def test_only_the_result_is_square(name, diagonal, monkeypatch):
    """Work on a (p, p) matrix is also what a time limit or Ctrl-C would have to wait for."""
    (X, y), peaks, result = blobs(14, 2000), [], Monitor._end_round

    def solve():
        mr.solve(getattr(problems, name)(X, y, diagonal=diagonal), max_iter=45)

    solve()  # Compiling allocates too.
    monkeypatch.setattr(
        Monitor,
        "_end_round",
        lambda *a: peaks.append(tracemalloc.get_traced_memory()[1]) or result(*a),
    )
    traced_peak(solve)
    assert peaks[-1] < 8 * 2000**2 / 2


def test_a_wide_diagonal_optimum_is_that_of_interior_point():
    problem = problems.lmml(*blobs(12, 620, separation=0.1), diagonal=True)
    results = [mr.solve(problem), mr.solve(problem, "ipm")]
    assert results[0].method == "admm"
    assert_agree(results, 1e-4)


def test_a_time_limit_and_ctrl_c_wait_for_no_batch(monkeypatch):
    problem, steps = problems.lmnn(*blobs(14, 700), diagonal=True), []
    solve = ConjugateGradients.solve
    monkeypatch.setattr(ConjugateGradients, "solve", lambda *a: steps.append(1) or solve(*a))
    for module in ("problems.support.workers", "solvers.driver.monitor"):
        monkeypatch.setattr(f"marginratio.{module}.clock", lambda: float(len(steps)))
    with pytest.warns(mr.ConvergenceWarning, match="time_limit"):
        mr.solve(problem, time_limit=2.5)
    assert len(steps) == 3

    def press(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ConjugateGradients, "solve", press)
    with pytest.raises(mr.Interrupted) as caught:
        mr.solve(problem)
    result = caught.value.result
    assert result.objective == pytest.approx(problem.objective(result.metric))


def test_margins_on_both_sides_that_are_all_but_hard_are_certified():
    """The distances nearly tie, so a stretch that clears one margin breaks the other."""
    problem = problems.transfer(*blobs(12, 900, separation=0.02))
    assert_agree([mr.solve(problem, solver) for solver in ("ipm", "admm")], 1e-4)


@pytest.mark.parametrize("features", [400, 1001])
@pytest.mark.parametrize("name", ["lmml", "transfer", "soft_lmnn"])
@pytest.mark.parametrize("max_iter", [0, None])
@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
def test_stored_rows_are_not_the_training_points(name, features, max_iter, tmp_path):
    """A unit vector in the span of 50 points has a cosine of about 0.14 with each."""
    X, y = blobs(50, features, classes=2, separation=0.0)
    result = mr.solve(getattr(problems, name)(X, y), max_iter=max_iter)
    pickle.loads(pickle.dumps(result)).save(tmp_path / "result.npz")
    points = X - X.mean(axis=0)
    with np.load(tmp_path / "result.npz") as saved:
        for entry in {"span", "components", "dual_reference"} & set(saved):
            rows = saved[entry][saved[entry].any(axis=1)]
            assert np.median(np.abs(1 - cdist(rows, points, "cosine")).max(axis=1)) < 0.5, entry


def test_the_stored_span_does_not_depend_on_the_points_order(tmp_path):
    X, y = blobs(20, 1001, classes=2)
    spans = []
    for order in (slice(None), slice(None, None, -1)):
        mr.solve(problems.soft_lmnn(X[order], y[order])).save(tmp_path / "result.npz")
        with np.load(tmp_path / "result.npz") as saved:
            spans.append(saved["span"])
    np.testing.assert_allclose(*spans, atol=1e-10)

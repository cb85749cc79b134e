"""The default solver does not give up on ordinary data, and an early stop still gives a metric."""

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

import marginratio as mr
from marginratio import problems
from marginratio.solvers.ipm.method import InteriorPointMethod
from tests.samples import assert_agree, blobs, bundled


@pytest.mark.parametrize("unit", [1e4, 1e10])
def test_lmml_in_huge_units_reaches_the_least_loss(unit):
    points, labels = bundled("iris", 60)
    problem = problems.lmml(points * unit, labels)
    # The penalty is at most 1e-16 times what it was, so the optimum is that of the loss alone.
    loss = mr.solve(
        mr.Problem(points, problem.terms[1:]), "clarabel", tol=1e-6, callback=lambda *_: True
    )
    result = mr.solve(problem)
    assert result.lower_bound <= loss.objective and result.objective > 1
    assert result.objective <= loss.objective * (1 + 1e-4)


@pytest.mark.parametrize(("load", "unit"), [(load_iris, 1e4), (load_wine, 1)])
def test_lmml_on_unscaled_columns(load, unit):
    X, y = load(return_X_y=True)
    problem = problems.lmml(unit * X, y)
    result = mr.solve(problem)
    assert (
        result.status == "optimal" and mr.certify(problem, result.metric, result.dual).gap <= 1e-4
    )


@pytest.mark.parametrize("build", [problems.lmnn, problems.transfer])
def test_categories_with_many_repeated_points(build):
    rng = np.random.default_rng(0)
    X = (rng.random((500, 5)) < 0.3).astype(float)
    problem = build(X, X[:, 0] + X[:, 1] + rng.normal(size=500) > 0.8)
    result = mr.solve(problem)
    assert (
        result.status == "optimal" and mr.certify(problem, result.metric, result.dual).gap <= 1e-4
    )


@pytest.mark.parametrize("fault", ["stall", "error"])
def test_another_solver_takes_over(fault, monkeypatch):
    problem = problems.lmnn(*blobs(60))
    reference = mr.solve(problem, "clarabel")

    def minimise(self, small, start, accuracy, monitor):
        if fault == "error":
            raise np.linalg.LinAlgError("no factor")
        return start

    monkeypatch.setattr(InteriorPointMethod, "minimise", minimise)
    result = mr.solve(problem)
    assert result.method == "admm"
    assert_agree([result, reference], 1e-4)


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize("loss_weight", [1.0, 1e-3])
def test_an_early_stop_gives_a_metric_and_a_later_one_no_worse(loss_weight):
    problem = problems.lmnn(*bundled("wine"), loss_weight=loss_weight)
    results = [mr.solve(problem, max_iter=count, tol=1e-9) for count in (0, 1, 3, 10, 30)]
    objectives = [result.objective for result in results]
    assert objectives == sorted(objectives, reverse=True)
    for result in results:
        assert result.rank > 0 or result.status == "optimal"
        assert result.objective == pytest.approx(problem.objective(result.metric))

"""`restrict`: which constraints it keeps, and that the optimum stays."""

import dataclasses
import pickle

import numpy as np
import pytest

import marginratio as mr
from marginratio.problems import AllPairs, Hinge, Largest, Linear, Pairs, Triplets, restriction
from marginratio.problems.support import memory
from tests.samples import BUILDERS, assert_agree, blobs, squared_distances

X, Y = blobs()


def listed(term):
    """Return a term's pairs, as a set."""
    _, near, far, _ = term.rows.take(np.arange(len(term.rows)))
    return set(map(frozenset, zip(near.tolist(), far.tolist(), strict=True)))


def count(problem):
    return sum(len(term.rows) for term in problem.terms if hasattr(term, "rows"))


@pytest.fixture(scope="module")
def solved():
    problem = mr.problems.margin_ratio(X, Y)
    return problem, mr.solve(problem, tol=1e-9)


@pytest.mark.parametrize("name", BUILDERS)
def test_the_optimum_stays_with_fewer_constraints_all_listed(name):
    problem = BUILDERS[name](X, Y, diagonal=name in ("intra", "lmml"))
    result = mr.solve(problem, tol=1e-8)
    small = pickle.loads(pickle.dumps(mr.restrict(problem, result, extra=0.2)))
    assert count(small) < count(problem) and small.parameters.keys() == problem.parameters.keys()
    assert all(type(t.rows) in (Pairs, Triplets) for t in small.terms if hasattr(t, "rows"))
    assert small.objective(result.metric) == pytest.approx(result.objective, rel=1e-9)
    answers = [mr.solve(small, solver, tol=1e-6) for solver in ("ipm", "clarabel")]
    assert_agree([result, *answers], 1e-6)


@pytest.mark.parametrize("batch", [37, 2**18])
def test_it_keeps_the_violated_the_binding_and_the_nearest_others(solved, batch, monkeypatch):
    monkeypatch.setattr(restriction, "_BATCH", batch)
    problem, result = solved
    first, second = np.triu_indices(len(X), 1)
    rho = squared_distances(X, result.metric)[first, second]
    order = np.argsort(rho)
    pairs = [frozenset({first[k], second[k]}) for k in order]
    between = [pair for pair, k in zip(pairs, order, strict=True) if Y[first[k]] != Y[second[k]]]
    widest, short = (rho > rho.max() - 1e-4).sum(), (rho[Y[first] != Y[second]] < 2 + 1e-4).sum()
    for extra in (0, 1):
        spread, loss = mr.restrict(problem, result, extra=extra).terms
        assert listed(spread) == set(pairs[-(1 + extra) * widest :])
        assert listed(loss) == set(between[: (1 + extra) * short])
    assert count(mr.restrict(problem, result, extra=1e300)) == count(problem)


def test_every_solver_takes_the_instance(solved):
    small = mr.restrict(*solved)
    whole = [mr.solvers.ADMM(working_set=False), mr.solvers.InteriorPoint(working_set=False)]
    results = mr.compare(small, [*whole, "factored", "scs", "admm-published"], tol=1e-2)
    assert len(results) == 5
    assert_agree([solved[1], *results.values()], 1e-2)
    assert {results[name].history["rows"][-1] for name in ("admm", "ipm")} == {count(small)}


def test_interior_point_starts_well_inside_when_it_faces_the_whole_instance():
    # So few triplets leave most directions free, which puts the cold start far from the optimum.
    problem = mr.problems.lmnn(*blobs(40, 16, classes=2, separation=0.5))
    small = mr.restrict(problem, mr.solve(problem, tol=1e-7))
    assert mr.solve(small, mr.solvers.InteriorPoint(working_set=False), tol=1e-6).iterations <= 20


def test_more_are_kept_until_the_optimum_holds(solved, monkeypatch):
    problem, result = solved
    bands, restricted = [], restriction.restricted

    def too_few_at_first(problem, factor, band, extra):
        bands.append(band)
        return restricted(problem, factor, band if bands[1:] else -0.5, extra)

    monkeypatch.setattr("marginratio.solvers.reports.restriction.restricted", too_few_at_first)
    assert_agree([result, mr.solve(mr.restrict(problem, result), tol=1e-8)], 1e-7)
    assert len(bands) == 2 and bands[1] > bands[0]


def test_a_tail_keeps_its_weights_when_few_of_it_are_violated():
    # f = m / 2 + (max(2 - m, 0) + max(2 - 4m, 0) + ...) / 5 is least at m = 1/2, where it is 0.55.
    pairs = Pairs([[0, k] for k in range(1, 11)], similar=False, margin=2)
    problem = mr.Problem(np.arange(11.0)[:, None], [Linear([[0.5]]), Largest(pairs, 1.0, 0.5)])
    small = mr.restrict(problem, mr.solve(problem, tol=1e-8), extra=0)
    assert count(small) == 2
    assert mr.solve(small, tol=1e-8).objective == pytest.approx(0.55)


def test_a_start_of_higher_rank_than_the_directions_that_cost_anything():
    # The second feature is free. Along the first, f = m / 2 + max(1 - m, 0) is least at m = 1.
    pairs = Pairs([[0, 1], [0, 2], [0, 3]], similar=False, margin=1)
    terms = [Linear(np.diag([0.5, 0])), Hinge(pairs)]
    problem = mr.Problem([[0, 0], [1, 0], [0, 1], [5, 5]], terms)
    result = mr.solve(problem, warm_start=[[1, 0.5], [0.5, 2]], tol=1e-8)
    assert mr.solve(mr.restrict(problem, result, extra=0)).objective == pytest.approx(0.5, 1e-4)


def test_a_zero_metric_and_a_term_of_no_weight():
    idle = Hinge(AllPairs(Y, "all", similar=False, margin=1.0), 0.0)
    problem = mr.Problem(X, [*mr.problems.margin_ratio(X, Y, c=1e4).terms, idle])
    with pytest.warns(mr.DataWarning):
        small = mr.restrict(problem, mr.solve(problem, tol=1e-9))
        assert mr.solve(small).objective == 2 * 300
    assert len(small.terms[2].rows) == 1


def test_what_it_refuses(solved, monkeypatch):
    problem, result = solved
    with pytest.raises(ValueError, match="another problem"):
        mr.restrict(mr.problems.margin_ratio(X + 1, Y), result)
    with pytest.raises(ValueError, match="extra"):
        mr.restrict(problem, result, extra=-1)
    with pytest.raises(TypeError, match="must be a Result"):
        mr.restrict(problem, result.metric)
    with pytest.raises(ValueError, match="Softmax"):
        mr.restrict(mr.problems.soft_lmnn(X, Y, n_neighbors=2), result)
    with pytest.warns(mr.ConvergenceWarning, match="tighter"):
        mr.restrict(problem, dataclasses.replace(result, metric=2 * result.metric))
    monkeypatch.setattr(restriction, "_BYTES_PER_CONSTRAINT", 2 * memory.usable_memory())
    with pytest.raises(mr.TooLargeError, match="Largest"):
        mr.restrict(problem, result)

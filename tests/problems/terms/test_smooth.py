"""The caller's own loss: its optimum, and the faults that must not get a certificate."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import marginratio as mr
from marginratio.problems import (
    Frobenius,
    Hinge,
    Linear,
    LogDet,
    Pairs,
    PointSlack,
    Problem,
    Smooth,
)
from tests.samples import BUILDERS, assert_agree, blobs, drawn_tuples, reference_optimum

X, y = blobs()
PAIRS, SIMILAR, *_ = drawn_tuples(y, 25)
WANTED = np.where(SIMILAR > 0, 1.0, 6.0)


def squares(d):
    return (d - WANTED) @ (d - WANTED), 2 * (d - WANTED)


TERM = Smooth(PAIRS, squares, expression=lambda d: cp.sum_squares(d - WANTED))


def solved(function, **options):
    return mr.solve(Problem(X, [LogDet(1.0), Smooth(PAIRS, function)]), **options)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("penalty", [LogDet(2.0), Frobenius(2.0), Linear(np.eye(3))])
def test_it_agrees_with_clarabel(penalty, diagonal):
    problem = Problem(X, [penalty, TERM], diagonal=diagonal)
    native = mr.solve(problem, tol=1e-7)
    assert_agree([native, mr.solve(problem, "clarabel")], 1e-4)
    assert mr.certify(problem, native.metric, native.dual).gap < 1e-6


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("name", ["diameter", "lmnn-point", "triplets", "own-tails"])
def test_it_mixes_with_hinges_and_maxima(name, diagonal):
    problem = Problem(X, [TERM, *BUILDERS[name](X, y).terms], diagonal=diagonal)
    native = mr.solve(problem, tol=1e-6)
    assert_agree([native, mr.solve(problem, "clarabel")], 1e-4)
    assert mr.certify(problem, native.metric, native.dual).gap < 1.01e-6
    assert mr.solve(problem, warm_start=native).iterations == 0


def test_a_direction_that_only_a_hinge_sees_is_free():
    # The first feature brings pair (0, 1) to 4, and the second parts pair (0, 2) at no cost.
    wanted = Smooth([[0, 1]], lambda d: ((d - 4) ** 2 + 1, 2 * (d - 4)))
    apart = Hinge(Pairs([[0, 2], [0, 1]], similar=False, margin=[50.0, 6.0]))
    result = mr.solve(Problem([[0, 0], [1, 0], [0, 1]], [wanted, apart]), tol=1e-7)
    assert result.objective == pytest.approx(0.25 + 1 + 1.5, rel=1e-6)  # At 4.5


@pytest.mark.parametrize("solver", ["auto", "admm", "factored"])
def test_point_slacks_can_stand_beside_it(solver):
    problem = Problem(X, [TERM, PointSlack(y, margin=2.0)])
    result, optimum = mr.solve(problem, solver), reference_optimum(problem)
    assert result.lower_bound <= optimum * (1 + 1e-7)
    assert result.objective == pytest.approx(optimum, rel=1e-4)


def test_by_hand():
    # m - log m - 1 + (m - 4)^2 / 8 has slope 1 - 1/m + (m - 4) / 4, which is 0 at m = 2.
    term = Smooth([[0, 1]], lambda d: ((d - 4) ** 2 / 8, (d - 4) / 4))
    result = mr.solve(Problem([[0], [1]], [LogDet(1.0), term]), tol=1e-9)
    assert result.objective == pytest.approx(1.5 - np.log(2), rel=1e-9)


def in_place(d):
    d -= WANTED
    return d @ d, np.multiply(d, 2, out=d)


def entropy(d):  # NaN at 0
    return np.sum(d * np.log(d / WANTED) - d + WANTED), np.log(d / WANTED)


def barrier(d):  # Infinite outside its domain
    room = 1 - d / 60
    return (-np.log(room).sum() if room.min() > 0 else np.inf), 1 / (60 * room)


def soft_maximum(d):  # Not a sum over the pairs
    shares = np.exp(SIMILAR * d - (SIMILAR * d).max())
    return (SIMILAR * d).max() + np.log(shares.sum()), SIMILAR * shares / shares.sum()


def hinged(d):  # 0 near the prior
    excess = np.maximum(d - 100, 0)
    return excess @ excess, list(2 * excess)


@pytest.mark.parametrize("function", [in_place, entropy, barrier, soft_maximum, hinged])
def test_sound_losses_pass_the_tests(function):
    result = solved(function, tol=1e-7)
    differences, M = X[PAIRS[:, 0]] - X[PAIRS[:, 1]], result.metric
    slopes = np.array(function(np.einsum("kp,pq,kq->k", differences, M, differences))[1])
    gradient = np.eye(3) - np.linalg.inv(M) + differences.T @ (slopes[:, None] * differences)
    assert np.abs(gradient @ M).max() < 1e-2


def one_slope_off(d):
    return squares(d)[0], squares(d)[1] + (np.arange(len(d)) == 7)


FAULTS = [
    (lambda d: (squares(d)[0], squares(d)[1] / 2), "gradient that does not match"),
    (lambda d: (squares(d)[0], -squares(d)[1]), "gradient that does not match"),
    (lambda d: (squares(d)[0], 1.01 * squares(d)[1]), "gradient that does not match"),
    (lambda d: (squares(d)[0], 0 * d), "gradient that does not match"),
    (one_slope_off, "gradient that does not match"),
    (lambda d: (np.log1p(d).sum(), 1 / (1 + d)), "is not convex"),
    (lambda d: (np.sqrt(d).sum(), 0.5 / np.sqrt(d)), "is not convex"),
    (lambda d: (np.sum(np.sin(d) + 1), np.cos(d)), "is not convex"),
    (lambda d: (SIMILAR @ d, SIMILAR), "negative loss"),
    (lambda d: (np.nan, d), "NaN as its loss"),
    (lambda d: (d.sum(), d * np.nan), "NaN in its gradient, for pair 0"),
    (lambda d: d.sum(), r"must return \(loss, gradient\)"),
    (lambda d: (d.sum(), None), r"must return \(loss, gradient\)"),
    (lambda d: (d, np.ones(len(d))), r"one loss and a gradient of shape \(50,\)"),
    (lambda d: (d.sum(), 1.0), r"one loss and a gradient of shape \(50,\)"),
]


@pytest.mark.parametrize(("function", "message"), FAULTS)
def test_a_fault_is_named(function, message):
    with pytest.raises(ValueError, match=rf"Smooth\({function.__name__}\) .*{message}"):
        solved(function)


def test_certify_tests_the_tangent_too():
    result, wrong = solved(squares), Problem(X, [LogDet(1.0), Smooth(PAIRS, one_slope_off)])
    with pytest.raises(ValueError, match="gradient that does not match"):
        mr.certify(wrong, result.metric, result.dual)


@pytest.mark.parametrize("kind", [KeyError, np.linalg.LinAlgError, ZeroDivisionError])
@pytest.mark.parametrize("sound_calls", [0, 32])
def test_an_exception_reaches_the_caller(kind, sound_calls):
    error, calls = kind("mine"), []

    def failing(d):
        calls.append(d)
        if len(calls) > sound_calls:
            raise error
        return squares(d)

    with pytest.raises(kind) as raised:
        solved(failing)
    assert raised.value is error


def test_cvxpy_needs_a_convex_expression():
    with pytest.raises(ValueError, match=r"Smooth\(squares\) has no form for cvxpy"):
        solved(squares, solver="clarabel")
    concave = Smooth(PAIRS, squares, expression=lambda d: cp.sum(cp.sqrt(d)))
    with pytest.raises(ValueError, match="convex by cvxpy's rules"):
        mr.to_cvxpy(Problem(X, [concave]))


def test_it_pickles_and_checks_its_arguments():
    problem = Problem(X, [LogDet(1.0), Smooth(PAIRS, squares)])
    assert pickle.loads(pickle.dumps(problem)).objective(np.eye(3)) == problem.objective(np.eye(3))
    with pytest.raises(ValueError, match="Smooth has the index 30"):
        Problem(X, [Smooth([[0, 30]], squares)])
    with pytest.raises(TypeError, match="function must be callable"):
        Smooth(PAIRS, 3)

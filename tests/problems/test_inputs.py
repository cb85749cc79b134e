"""Bad input gets an error that names the cause; odd containers give the plain result."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import marginratio as mr
from marginratio import problems
from tests.samples import blobs

X, y = blobs(18)
LABELLED = [problems.margin_ratio, problems.lmnn, problems.lmml, problems.transfer]
PAIR = {"margins": (1, 2), "lam": 1}


def spoiled(array, value, dtype=None):
    array = np.array(array, dtype=dtype)
    array.flat[4] = value
    return array


@pytest.mark.parametrize("build", LABELLED)
@pytest.mark.parametrize(
    ("points", "labels", "cause"),
    [
        (spoiled(X, np.nan), y, r"NaN at \[1, 1\]"),
        (spoiled(X, -np.inf), y, "infinite"),
        (X + 0j, y, "complex"),
        (spoiled(X, "tall", object), y, "real numbers"),
        (np.ma.masked_greater(X, 1), y, "masked"),
        (X * 1e200, y, "Rescale"),
        (X[:0], y[:0], "empty"),
        (X[:, :0], y, "empty"),
        (X[:, 0], y, "shape"),
        (X, y[1:], "18 rows and 17 labels"),
        (X, None, "missing"),
        (X, spoiled(y, np.nan, float), "missing label"),
        (X, spoiled(y, None, object), "missing label"),
        (X, ["a", "b"] * 8 + ["a", np.nan], "missing label"),
        (X, pd.array(["a", "b"] * 8 + ["a", None], dtype="string"), "missing label"),
        (X, y + 0.5, "continuous"),
        (X, ["1", 1] * 9, "mixes"),
        (X, 0 * y, "single class"),
        (scipy.sparse.csr_array((10**6, 10**7)), y, "sparse X .* GB"),
    ],
)
def test_bad_data(build, points, labels, cause):
    with pytest.raises(ValueError, match=cause):
        build(points, labels)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: problems.margin_ratio(X, y, c=0), "c must be positive"),
        (lambda: problems.margin_ratio(X, y, c=np.nan), "c must be positive"),
        (lambda: problems.margin_ratio(X, y, tail=1.5), "tail"),
        (lambda: problems.margin_ratio(X, y, dispersion="radius"), "'diameter', 'intra'"),
        (lambda: problems.margin_ratio(*blobs(3001), slack="point"), "3,000 rows"),
        (lambda: problems.lmnn(X, y, n_neighbors=0), "n_neighbors"),
        (lambda: problems.lmnn(X, y, loss_weight=-1), "loss_weight"),
        (lambda: problems.lmnn(X, y, targets=np.full((18, 1), 18)), "out of range"),
        (lambda: problems.lmnn(X, y, targets=np.arange(18)[:, None]), "the row itself"),
        (lambda: problems.lmnn(X[:4], [0, 0, 1, 1], targets=[[1], [2], [3], [2]]), "another class"),
        (lambda: problems.transfer(X, y, prior=np.triu(np.ones((3, 3)))), "not symmetric"),
        (lambda: problems.transfer(X, y, prior=np.diag([1, 1, -0.01])), "negative eigenvalue"),
        (lambda: problems.transfer(X, y, prior=np.eye(2)), r"prior must have shape \(3, 3\)"),
        (lambda: problems.transfer(X, y, prior=np.zeros((3, 3))), "prior is 0"),
        (lambda: problems.transfer(0 * X, y), "distance 0"),
        (lambda: problems.from_pairs(X, [[0, 18]], [1], **PAIR), "out of range"),
        (lambda: problems.from_pairs(X, [[0, -1]], [1], **PAIR), "out of range"),
        (lambda: problems.from_pairs(X, [[0, 1.5]], [1], **PAIR), "whole"),
        (lambda: problems.from_pairs(X, [[0, 1]], [2], **PAIR), "similar must be"),
        (lambda: problems.from_pairs(X, [[0, 1]], [1], weights=[-1], **PAIR), "negative"),
        (lambda: problems.from_triplets(X, [[0, 1, 99]]), "out of range"),
        (lambda: problems.from_triplets(X, [[0, 1, 2]], weights=[1, 1]), "weights"),
        (lambda: problems.Linear(-np.eye(3)), "semidefinite"),
        (lambda: problems.Problem(X, [problems.Linear(np.eye(2))]), "shape"),
        (lambda: problems.margin_ratio(X, y).slacks(np.eye(3)), "no slack per point"),
        (lambda: problems.lmnn(X, y, diagonal=True).objective(np.ones((3, 3))), "not diagonal"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"solver": "simplex"}, "'auto', 'admm', 'ipm', 'factored', 'clarabel'"),
        ({"solver": "osqp"}, 'diagonal=True. For a full matrix use "auto", "admm", "ipm"'),
        ({"solver": "admm-published"}, "only margin ratio"),
        ({"tol": -1}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"time_limit": -1}, "time_limit"),
        ({"max_iter": -1}, "max_iter"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"warm_start": np.eye(2)}, r"warm_start must have shape \(3, 3\)"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        mr.solve(problems.lmnn(X, y), **options)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("build", LABELLED)
@pytest.mark.parametrize(
    ("points", "labels"),
    [
        (X.astype(np.float32), y.astype(np.int32)),
        (np.round(3 * X).astype(np.int8), np.array(list("abc"))[y]),
        (X > 0, y == 0),
        (np.asfortranarray(X), y.astype(float)),
        (np.repeat(X, 2, axis=1)[:, ::2], y[:, None]),
        (read_only(X), read_only(y)),
        (X.tolist(), y.tolist()),
        (pd.DataFrame(X).convert_dtypes(), pd.Series(y).astype(str).astype("category")),
    ],
)
def test_containers_give_the_result_of_their_float64_copy(build, points, labels):
    plain = np.array(points, dtype=float, order="C")
    codes = np.unique(np.asarray(labels).ravel(), return_inverse=True)[1]
    result = mr.solve(build(points, labels))
    np.testing.assert_array_equal(result.metric, mr.solve(build(plain, codes)).metric)
    np.testing.assert_array_equal(np.array(points, dtype=float), plain)

"""The scale that builders choose: outliers do not move it, and its limits are reported."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import marginratio as mr
from marginratio.problems import soft_lmnn, soft_pairs, soft_triplets, transfer
from tests.samples import blobs

X, y = blobs(90, 8, separation=1.5)
TRIPLETS = np.random.default_rng(0).integers(90, size=(4000, 3))
TRIPLETS = TRIPLETS[(y[TRIPLETS[:, 0]] == y[TRIPLETS[:, 1]])]
TRIPLETS = TRIPLETS[(y[TRIPLETS[:, 0]] != y[TRIPLETS[:, 2]])]
PAIRS = np.vstack([TRIPLETS[:, :2], TRIPLETS[:, ::2]])
SIMILAR = np.repeat([True, False], len(TRIPLETS))


def spoiled(value):
    points = X.copy()
    points[-1, 2] = value
    return points


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [-999, 1e12])
def test_the_scale_is_that_of_the_points_without_the_outlier(value):
    pairs, triplets = (PAIRS < 89).all(axis=1), (TRIPLETS < 89).all(axis=1)
    targets = soft_lmnn(X, y).parameters["targets"]
    lacking = np.where(targets == 89, -1, targets)[:-1]
    assert not pairs.all() and (targets == 89).any()
    for found, expected, names in (
        (
            soft_lmnn(spoiled(value), y, targets=targets),
            soft_lmnn(X[:-1], y[:-1], targets=lacking),
            ["beta"],
        ),
        (
            soft_pairs(spoiled(value), PAIRS, SIMILAR),
            soft_pairs(X[:-1], PAIRS[pairs], SIMILAR[pairs]),
            ["beta", "threshold"],
        ),
        (
            soft_triplets(spoiled(value), TRIPLETS),
            soft_triplets(X[:-1], TRIPLETS[triplets]),
            ["beta"],
        ),
    ):
        for name in names:
            assert found.parameters[name] == pytest.approx(expected.parameters[name], rel=1e-4)
    lam = transfer(spoiled(value), y).parameters["lam"]
    assert lam == pytest.approx(0.01 * np.mean(pdist(X[:-1]) ** 2) / 8)


def test_outliers_count_where_nothing_else_is_left():
    with pytest.warns(mr.DataWarning, match="upper limit"):
        problem = soft_pairs(spoiled(-999), [[0, 1], [0, 89]], [True, False])
    assert problem.parameters["beta"] * np.mean(pdist(spoiled(-999)) ** 2) == pytest.approx(1000)


def test_mined_hard_negatives_get_a_warning():
    nearest_impostor = np.where(y[:, None] == y, np.inf, cdist(X, X)).argmin(axis=1)
    anchor, near, _ = TRIPLETS.T
    mined = np.column_stack([anchor, near, nearest_impostor[anchor]])
    with pytest.warns(mr.DataWarning, match="lower limit.*triplets.*add as many random"):
        soft_triplets(X, mined)
    with pytest.warns(mr.DataWarning, match="lower limit.*pairs"):
        soft_pairs(X, np.vstack([mined[:, :2], mined[:, ::2]]), SIMILAR)


def test_separable_classes_get_a_warning():
    with pytest.warns(mr.DataWarning, match="upper limit.*labels"):
        soft_lmnn(*blobs(separation=100))

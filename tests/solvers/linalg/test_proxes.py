"""Each prox against its definition."""

import cvxpy as cp
import numpy as np
import pytest

from marginratio.solvers.admm.iteration import project_cone
from marginratio.solvers.linalg.normal_matrix import svec
from marginratio.solvers.linalg.projection import project_multipliers


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("loss", ["hinge", "maximum", "tail", "unspent"])
def test_row_prox(loss, seed):
    rng = np.random.default_rng(seed)
    v, rates = 2 * rng.normal(size=30), 10 ** rng.uniform(-1, 1, 30)
    r = cp.Variable(30)
    caps, budget, value = {
        "hinge": (weights := rng.random(30), np.inf, weights @ cp.pos(r)),
        "maximum": (np.full(30, 3.0), 3.0, 3 * cp.max(cp.pos(r))),
        "tail": (np.full(30, 0.6), 3.0, 0.6 * cp.sum_largest(cp.pos(r), 5)),
        "unspent": (np.full(30, 1e4), 1e4, 1e4 * cp.max(cp.pos(r))),
    }[loss]
    accurate = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11}
    cp.Problem(cp.Minimize(value + rates @ cp.square(r - v) / 2)).solve("CLARABEL", **accurate)
    runs, guess = np.array([0, 30]), np.array([50.0 * seed * np.isfinite(budget)])
    multipliers = project_multipliers(rates * v, rates, caps, runs, np.array([budget]), guess)
    np.testing.assert_allclose(v - multipliers / rates, r.value, atol=1e-4)


@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_psd_projection(shift):
    A = np.random.default_rng(0).normal(size=(6, 6))
    A = A + A.T + shift * np.eye(6)
    packing, packed = svec(6, False), np.empty(21)
    project_cone(packing.pack(A), packing, packed)
    P = packing.unpack(packed)
    # Moreau's conditions define the projection.
    assert np.linalg.eigvalsh(P)[0] > -1e-12
    assert np.linalg.eigvalsh(P - A)[0] > -1e-12
    assert abs(np.vdot(P, P - A)) < 1e-11

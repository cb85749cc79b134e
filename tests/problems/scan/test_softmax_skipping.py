"""The softmax scan that skips far leaves, against the dense one."""

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st

import marginratio as mr
from marginratio.problems import Impostors, Softmax, soft_lmnn
from marginratio.problems.builders.large_margin import nearest_targets
from marginratio.problems.rows.distances import distances
from marginratio.problems.scan.softmax import sweep, temperature, tiles
from marginratio.problems.support.workers import Workers

KINDS = ("clustered", "tied", "heavy-tailed", "off-centre", "separable")


def table(kind, seed=0, n=1500, classes=3):
    random = np.random.default_rng(seed)
    cluster = random.integers(12, size=n)
    X = 8 * random.normal(size=(12, 2))[cluster] + random.normal(size=(n, 2))
    y = np.where(random.random(n) < 0.1, random.integers(classes, size=n), cluster % classes)
    if kind == "separable":
        y = cluster % classes
        X = np.column_stack([X[:, 0], X[:, 1] / 20 + 5 * y])
    y[0] = classes  # A class of one
    X = {"tied": X.round(), "heavy-tailed": X * random.standard_cauchy((n, 1))}.get(kind, X)
    return X + 1e6 * (kind == "off-centre") * (cluster % 2)[:, None], y


def skip(patch, wanted=True, **depths):
    """Take the skipping scan however small the table is, or never."""
    patch.setattr(tiles, "LEAST_PAIRS_PER_POINT", 0 if wanted else np.inf)
    patch.setattr(tiles, "_TILE_COST", 0)
    patch.setattr(tiles, "_COLUMN_COST", 0)
    if depths:
        patch.setattr(sweep, "_SKIPPING", {False: (depths["depth"], np.inf)})


def softmax(X, y, seed=0):
    weights = np.random.default_rng(seed).integers(4, size=len(X))
    return Softmax(Impostors(y, nearest_targets(X, y, 3), margin=0.5), weights)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(KINDS), st.integers(0, 99), st.sampled_from([0.1, 1, 3]), st.integers(2, 30))
def test_it_gives_the_dense_scans_loss_gradient_and_sample(kind, seed, scale, classes):
    X, y = table(kind, seed, classes=min(classes, 12))
    term, factor = softmax(X, y, seed), scale * np.array([[1, 0.3], [0, 1]])
    dense = term.tangent(X, factor, Workers(), False)[0]
    with pytest.MonkeyPatch.context() as patch:
        skip(patch)
        tangent, model = term.tangent(X, factor, Workers(), False, 16)
        rough = term.tangent(X, factor, Workers(), False, rough=True)[0]
    # At 1e6 from the origin, float64 itself rounds a distance by about 1e-9.
    assert tangent.value == pytest.approx(
        dense.value, rel=1e-8 if kind == "off-centre" else 1e-10, abs=0
    )
    assert rough.value == pytest.approx(dense.value, rel=2e-3, abs=0)
    allowed = 1e-8 * np.abs(dense.gradient).max() + dense.rounding.max()
    np.testing.assert_allclose(tangent.gradient, dense.gradient, rtol=0, atol=allowed)
    assert model.function(distances(X @ factor, *model[:2]))[0] == pytest.approx(
        dense.value, rel=0.05
    )


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize("depth", [0.0, 3.0])
def test_however_much_it_skips_the_value_is_above_the_loss_and_the_tangent_below(
    kind, depth, monkeypatch
):
    (X, y), factor = table(kind), 0.5 * np.eye(2)
    term = softmax(X, y)
    others = [factor, 1.01 * factor, factor + 0.05]
    truths = [term.evaluate(X, each, Workers()) for each in others]
    skip(monkeypatch, depth=depth)
    tangent = term.tangent(X, factor, Workers(), False)[0]
    assert tangent.value == term.evaluate(X, factor, Workers())
    assert tangent.value - tangent.excess < truths[0] - 1e-4 < truths[0] < tangent.value
    under = tangent.minorant(factor)
    for other, truth in zip(others, truths, strict=True):
        assert under.push_offset - np.vdot(under.push, other @ other.T) <= truth


def test_it_skips_clusters_and_not_gaussian_points():
    random = np.random.default_rng(0)
    y = np.arange(8000) % 20
    for X, factor, skipped in (
        (table("clustered", n=8000)[0], 3 * np.eye(2), True),
        (random.normal(size=(8000, 12)), np.eye(12), False),
    ):
        term = Softmax(
            Impostors(
                y,
                np.roll(np.arange(8000), 20)[:, None] if not skipped else nearest_targets(X, y, 1),
            )
        )
        found = sweep.sweep(term.scanned, X, factor, sweep.Request(rough=True), Workers())
        assert (found.excess > 0) == skipped


def test_either_scan_certifies_the_others_result_and_a_cluster_changes_nothing(monkeypatch):
    problem = soft_lmnn(*table("clustered"), beta=2.0)
    dense = mr.solve(problem)
    skip(monkeypatch)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(2, 1, processes=False, **options) as cluster, Client(cluster) as client:
        skipped, *others = (
            mr.solve(problem, **way) for way in ({}, {"n_jobs": 2}, {"executor": client})
        )
    assert all(np.array_equal(skipped.metric, other.metric) for other in others)
    for result, wanted in ((dense, True), (skipped, False)):
        skip(monkeypatch, wanted)
        again = mr.certify(problem, result.metric, result.dual)
        assert again[:2] == pytest.approx((result.objective, result.lower_bound), rel=1e-9)
        assert result.status == "optimal"


@pytest.mark.filterwarnings("ignore::marginratio.DataWarning")
@pytest.mark.parametrize(
    ("cells", "accuracy"), [(1900, 0.01), (480, 0.1)], ids=["skipping", "sampled"]
)
@pytest.mark.parametrize("kind", ["clustered", "separable"])
def test_beta_within_a_limit_on_its_work(kind, cells, accuracy, monkeypatch):
    X, y = table(kind, n=2100)
    skip(monkeypatch, False)
    exact = soft_lmnn(X, y).parameters["beta"]
    skip(monkeypatch)
    monkeypatch.setattr(temperature, "_WORK", 0)
    monkeypatch.setattr(temperature, "_CELLS_PER_POINT", cells)
    assert soft_lmnn(X, y).parameters["beta"] == pytest.approx(exact, rel=accuracy)

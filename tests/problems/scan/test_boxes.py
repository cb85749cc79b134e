"""The index's bounds, and the scans that skip by them, against brute force."""

import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import marginratio as mr
from marginratio.problems.rows.distances import Embedding
from marginratio.problems.rows.implicit import ClassOrder
from marginratio.problems.scan import hinge, partners, skipping
from marginratio.problems.scan.boxes import BoxIndex
from marginratio.problems.scan.hinge import scan
from marginratio.problems.scan.lanes import LANES, farthest_from_box, nearest_to_box
from marginratio.problems.scan.partners import nearest
from marginratio.problems.scan.sampling import Sampling
from marginratio.problems.support.workers import Workers
from tests.samples import BUILDERS

SHAPES = ["clustered", "tied", "heavy-tailed", "off-centre", "wild"]


def points(shape, n=1500, p=3, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y, cluster = rng.integers(classes, size=n), rng.integers(6, size=n)
    X = 6 * rng.normal(size=(6, p))[cluster] + rng.normal(size=(n, p)) * 2.0 ** -cluster[:, None]
    if shape == "tied":
        X = np.round(X)
    elif shape == "heavy-tailed":
        X = rng.standard_cauchy(size=(n, p)) * 3.0 ** -np.arange(p)
    elif shape == "off-centre":  # No origin is near both halves.
        X += 1e7 * (cluster[:, None] % 2) + 3e7
    elif shape == "wild":
        X[5, 0] = 1e25
    return X, y


@numba.njit
def bounds(boxes, lows, highs, block, leaf):
    """Return the lower and the upper bounds from each lane of a block to one leaf's box."""
    out = np.empty((2, LANES), np.float32)
    nearest_to_box(lows, highs, block, boxes.low, boxes.high, leaf, out, 0)
    farthest_from_box(lows, highs, block, boxes.low, boxes.high, leaf, out, 1)
    return out.astype(np.float64) / boxes.unit


def farthest_from_leaves(index, leaf):
    boxes = index.boxes
    return bounds(boxes, boxes.low_lanes, boxes.high_lanes, 0, leaf)[1, : len(index)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("p", "size"), [(1, 1.0), (3, 1e-40), (3, 1e40), (20, 1.0)])
def test_boxes_bound_every_distance(shape, p, size):
    Z, y = points(shape, 700, p)
    Z *= size
    index = BoxIndex(Z, ClassOrder.of(y), Workers())
    np.testing.assert_array_equal(np.sort(index.order), np.arange(700))
    np.testing.assert_array_equal(y[index.order], np.sort(y))
    leaves, Z = np.arange(len(index)), Z[np.pad(index.order, (0, 4), "edge")]
    true = cdist(Z, Z, "sqeuclidean").reshape(11, 64, 11, 64)
    for leaf in leaves:
        least, most = true[leaf].min(axis=2).T, true[leaf].max(axis=2).T
        lanes = index.boxes.points
        found = np.array([bounds(index.boxes, lanes, lanes, leaf, other) for other in leaves])
        assert (found[:, 0] <= least).all() and (found[:, 1] >= most).all()
        assert (index.leaf_bounds(leaf) <= least.min(axis=1)).all()
        assert (farthest_from_leaves(index, leaf) >= most.max(axis=1)).all()


def test_on_a_line_the_bounds_are_tight():
    along = np.random.default_rng(0).permutation(640).astype(float)
    index = BoxIndex(np.outer(along, [0.6, 0.8]), ClassOrder.of(np.zeros(640, int)), Workers())
    apart = 64.0 * np.arange(10)
    np.testing.assert_allclose(index.leaf_bounds(0), np.maximum(apart - 63, 0) ** 2, rtol=2e-3)
    np.testing.assert_allclose(farthest_from_leaves(index, 0), (apart + 63) ** 2, rtol=1e-3)


def use_boxes(patch):
    """Use boxes on few points too, and return a list of each tile's screened and folded pairs."""
    for module in (hinge, partners):
        patch.setattr(module, "LEAST_PAIRS_PER_POINT", 0)
    patch.setattr(skipping, "_MOST_SHARE", np.inf)
    work, choose = [], skipping.BoxFilter.tile

    def counting(*arguments):
        tile, folded = choose(*arguments)
        work.append((64 * tile.ends[-1:].sum(), folded.pairs if folded else 0))
        return tile, folded

    patch.setattr(skipping.BoxFilter, "tile", counting)
    return work


def constraints(kind, X, y):
    if kind == "impostors":
        return mr.problems.Impostors(y, nearest(X, y, 2, "within"), margin=0.5)
    similar, margin = {"between": (False, 4), "within": (True, 100), "all": (True, 150)}[kind]
    return mr.problems.AllPairs(y, kind, similar=similar, margin=margin)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["between", "within", "all", "impostors"])
@pytest.mark.parametrize(("seed", "level", "capacity"), [(0, 0, 0), (1, 0, 300), (2, 0.25, 20_000)])
def test_a_scan_that_skips_equals_a_dense_one(shape, kind, seed, level, capacity, monkeypatch):
    X, y = points(shape, 2500 + seed, classes=2 + seed, seed=seed)
    rows, at = constraints(kind, X, y), Embedding(X, np.eye(3)[:, : 3 - seed % 2])
    request = rows, 1.0, at, level, Sampling(capacity, reach=0.3), Workers()
    dense = scan(*request)
    work = use_boxes(monkeypatch)
    found = scan(*request)

    assert found.violated.mass == dense.violated.mass > 0
    assert found.loss == pytest.approx(dense.loss, rel=1e-11)
    np.testing.assert_array_equal(found.indices, dense.indices)
    assert found.cutoff == dense.cutoff
    scatter, wanted = (each.violated.push - each.violated.pull for each in (found, dense))
    # Both sums are Laplacian products, which err by eps * |x| over a pair's length of about 0.1.
    rounding = 1e-11 + 10 * np.finfo(float).eps * np.median(np.abs(X))
    np.testing.assert_allclose(scatter, wanted, atol=rounding * np.abs(wanted).max())
    screened, folded = np.sum(work, axis=0)
    if shape in ("clustered", "tied"):
        assert screened < 0.8 * rows.pair_count()
        assert folded > 0 or kind == "impostors"


def test_a_thinned_scan_that_skips_estimates_the_loss(monkeypatch):
    X, y = points("clustered", 6000)
    rows, at = constraints("between", X, y), Embedding(X, np.eye(3))
    exact = scan(rows, 1.0, at, 0.0, Sampling(), Workers()).loss
    use_boxes(monkeypatch)
    for stride in (3, 20, 64, 100):
        thinned = scan(rows, 1.0, at, 0.0, Sampling(stride=stride), Workers()).loss
        assert thinned == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("relation", ["within", "between", "all"])
@pytest.mark.parametrize("farthest", [False, True])
def test_partners_by_boxes_are_those_of_a_dense_search(shape, relation, farthest, monkeypatch):
    X, y = points(shape, 9000, classes=5)  # Three blocks of leaves
    y[:70] = 5 + np.arange(70) // 2
    anchors = np.random.default_rng(0).permutation(len(X))[:1500]

    def search():
        search = partners.PartnerSearch(X, y, relation, farthest=farthest)
        best = search.find(anchors, 3, Workers())
        return *best, *search.find(anchors, 1, Workers(), np.median(best[1][:, 0]))

    dense = search()
    use_boxes(monkeypatch)
    monkeypatch.delattr(partners, "search_shells")
    for found, wanted in zip(search(), dense, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_boxes_that_rule_out_little_are_not_used():
    X, y = np.random.default_rng(0).normal(size=(3000, 30)), np.arange(3000) % 2
    rows = constraints("between", X, y)
    for factor, used in ((np.eye(30), False), (10 * np.eye(30)[:, :2], True)):
        at = Embedding(X, factor)
        index = BoxIndex(at.Z, rows._classes, Workers())
        assert (hinge.TileScanner(rows, at, 0.0, Sampling(), index).filter is not None) == used


@pytest.mark.parametrize("shape", ["clustered", "heavy-tailed"])
@pytest.mark.parametrize("name", ["diameter", "lmnn", "diameter-tail"])
def test_either_scan_certifies_the_others_solve(shape, name, monkeypatch):
    X, y = points(shape, 2200, 2)
    problem = BUILDERS[name](X + 3 * y[:, None], y)
    dense = mr.solve(problem)
    with monkeypatch.context() as patch:
        work = use_boxes(patch)
        boxed, threaded = mr.solve(problem), mr.solve(problem, n_jobs=3)
        certificates = [mr.certify(problem, dense.metric, dense.dual)]
    certificates.append(mr.certify(problem, boxed.metric, boxed.dual))
    assert work and boxed.status == "optimal"
    np.testing.assert_array_equal(boxed.metric, threaded.metric)
    for found, result in zip(certificates, (dense, boxed), strict=True):
        assert found[:2] == pytest.approx((result.objective, result.lower_bound), rel=1e-7)

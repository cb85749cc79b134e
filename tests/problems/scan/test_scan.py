"""The scans against brute force."""

import numpy as np
import pytest

from marginratio import problems
from marginratio.problems.rows.distances import Embedding
from marginratio.problems.scan import levels
from marginratio.problems.scan.hinge import scan
from marginratio.problems.scan.levels import largest
from marginratio.problems.scan.partners import PartnerSearch, nearest
from marginratio.problems.scan.sampling import Sampling, inverse_chances, measure
from marginratio.problems.support.workers import Workers
from tests.samples import blobs


def row_sets(X, y):
    return {
        "between": problems.AllPairs(y, "between", similar=False, margin=2),
        "within": problems.AllPairs(y, "within", similar=True, margin=3),
        "all": problems.AllPairs(y, "all", similar=True, margin=0),
        "impostors": problems.Impostors(y, nearest(X, y, 2, "within")),
    }


def written_out(rows, X, factor):
    anchor, near, far, offset = rows.take(np.arange(len(rows)))
    v, u = X[anchor] - X[near], X[anchor] - X[far]
    return offset + np.square(v @ factor).sum(axis=1) - np.square(u @ factor).sum(axis=1), u, v


def test_implicit_rows_are_each_pair_and_triplet_once():
    X, y = blobs(14, classes=4)
    y[0] = 9
    pairs = [(i, j) for i in range(14) for j in range(i + 1, 14)]
    sets = row_sets(X, np.unique(y, return_inverse=True)[1])
    for name, wanted in {
        "between": [(i, j) for i, j in pairs if y[i] != y[j]],
        "within": [(i, j) for i, j in pairs if y[i] == y[j]],
        "all": pairs,
    }.items():
        _, near, far, _ = sets[name].take(np.arange(len(sets[name])))
        assert sorted(zip(np.minimum(near, far), np.maximum(near, far), strict=True)) == wanted
    rows = sets["impostors"]
    wanted = [
        (i, j, k)
        for i in range(14)
        for j in rows.targets[i]
        for k in range(14)
        if j >= 0 and y[k] != y[i]
    ]
    assert sorted(zip(*rows.take(np.arange(len(rows)))[:3], strict=True)) == sorted(wanted)


@pytest.mark.parametrize("kind", ["between", "within", "all", "impostors"])
@pytest.mark.parametrize(
    ("n", "p", "classes", "size", "outlier"),
    [
        (70, 1, 2, 3.0, 0),
        (1100, 5, 3, 0.5, 0),
        (300, 15, 40, 0.2, 0),
        (200, 3, 2, 1.0, 1e6),
        (400, 3, 3, 0.1, 30),  # Most panels are violated whole, though one holds an outlier.
    ],
)
def test_loss_fold_and_band_match_brute_force(kind, n, p, classes, size, outlier):
    X, y = blobs(n, p, classes)
    X[7] += outlier
    factor = size * np.random.default_rng(1).normal(size=(p, max(p - 1, 1)))
    rows, level = row_sets(X, y)[kind], 0.25
    residuals, u, v = written_out(rows, X, factor)
    over = residuals > level
    at = Embedding(X, factor)

    found = scan(rows, 0.5, at, level, Sampling(40), Workers())

    assert found.violated.mass == 0.5 * over.sum() > 0
    assert found.loss == pytest.approx(0.5 * (residuals[over] - level).sum(), rel=1e-9)
    wanted = 0.5 * (u[over].T @ u[over] - v[over].T @ v[over])
    scatter = found.violated.push - found.violated.pull
    np.testing.assert_allclose(scatter, wanted, atol=1e-9 * np.abs(wanted).max())
    nearness = measure(rows.take(np.arange(len(rows))), at, level, Sampling()).nearness
    np.testing.assert_array_equal(found.indices, np.sort(np.argsort(nearness)[:40]))


def test_float32_cannot_hide_a_row_at_its_kink():
    gaps = np.sqrt(2) * (1 + np.array([-1e-12, 1e-12] * 50))
    starts = 1e3 * np.arange(100.0)
    X, y = np.concatenate([starts, starts + gaps])[:, None], np.repeat([0, 1], 100)
    wanted = (np.square(X[:100] - X[100:]) < 2).sum()
    rows = problems.AllPairs(y, "between", similar=False, margin=2)
    found = scan(rows, 1.0, Embedding(X, np.eye(1)), 0.0, Sampling(), Workers())
    assert 0 < found.violated.mass == wanted < 100


def test_a_weighted_sample_estimates_the_rows_that_it_stands_for():
    X, y = blobs(900, 3)
    rows, at = row_sets(X, y)["between"], Embedding(X, np.eye(3))
    found = scan(rows, 1.0, at, 0.0, Sampling(6000, half_life=0.07), Workers())
    everyone = measure(rows.take(np.arange(len(rows))), at, 0.0, Sampling()).nearness
    sampled = everyone[found.indices]
    estimate = inverse_chances(sampled, found.cutoff, 0.07)[sampled < 0.3].sum()
    assert (sampled < 0.3).sum() < 0.6 * (everyone < 0.3).sum()
    assert estimate == pytest.approx((everyone < 0.3).sum(), rel=0.1)


@pytest.mark.parametrize("kind", ["between", "within", "impostors"])
def test_tiles_keep_each_row_that_stands_for_itself_when_there_are_outliers(kind):
    X, y = blobs(500, 3)
    X[::50, 2] += 300 * np.arange(10)
    X -= np.median(X, axis=0)
    rows, at = row_sets(X, y)[kind], Embedding(X, np.diag([0.7, 0.7, 1e-3]))
    sampling = Sampling(20_000, half_life=0.01, bias=0.02)
    found = scan(rows, 1.0, at, 0.0, sampling, Workers())
    measures = measure(rows.take(np.arange(len(rows))), at, 0.0, sampling)
    certain = np.flatnonzero(measures.standing < found.cutoff - 1e-12)
    assert 100 < len(certain) < len(found.indices) < len(rows)
    assert np.isin(certain, found.indices).all()
    if kind != "within":  # An outlier's rows are listed from much farther away.
        assert (np.abs(measures.residuals) / measures.sizes)[certain].max() > 10 * found.cutoff


@pytest.mark.parametrize("small_band", [False, True])
@pytest.mark.parametrize("above", [1, 700, 20_000])
def test_adjacent_levels_are_adjacent_order_statistics(above, small_band, monkeypatch):
    monkeypatch.setattr(levels, "_PILOT_SIZE", 300)
    monkeypatch.setattr(levels, "_BAND_SIZE", 2 if small_band else 10**6)
    X, y = blobs(250, 2)
    rows = row_sets(X, y)["all"]
    falling = np.sort(written_out(rows, X, np.eye(2))[0])[::-1]
    found = levels.adjacent_levels(rows, above + 0.5, Embedding(X, np.eye(2)), Workers())
    assert found == pytest.approx((falling[above], falling[above - 1]), rel=1e-9)


def test_largest_lists_an_outlier_that_the_metric_hides():
    X, y = blobs(2000, 3)
    X -= X.mean(axis=0)
    X[5] = 0, 0, 500
    rows, at = row_sets(X, y)["all"], Embedding(X, np.eye(3)[:, :2])
    listed = rows.take(largest(rows, at, Sampling(200, 1e-3), Workers())[1])
    assert 5 in {*listed.anchor, *listed.near}


def test_a_thinned_scan_estimates_the_loss():
    X, y = blobs(1500, 3)
    rows, at = row_sets(X, y)["between"], Embedding(X, np.eye(3))
    thinned = scan(rows, 1.0, at, 0.0, Sampling(stride=5), Workers()).loss
    assert thinned == pytest.approx(
        np.maximum(written_out(rows, X, np.eye(3))[0], 0).sum(), rel=0.05
    )


@pytest.mark.parametrize("kind", ["all", "between", "impostors"])
@pytest.mark.parametrize("whole_numbers", [False, True])
@pytest.mark.parametrize("share", [1e-4, 0.03, 0.5, 0.999])
def test_tail_mean_when_the_pilot_and_the_band_are_too_small(
    kind, whole_numbers, share, monkeypatch
):
    monkeypatch.setattr(levels, "_PILOT_SIZE", 300)
    monkeypatch.setattr(levels, "_BAND_SIZE", 50)
    X, y = blobs(250, 2)
    X = np.round(X) if whole_numbers else X
    rows = row_sets(X, y)[kind]
    hinges = np.sort(np.maximum(written_out(rows, X, np.eye(2))[0], 0))[::-1]
    k = share * len(rows)
    wanted = np.clip(k - np.arange(len(rows)), 0, 1) @ hinges / k
    problem = problems.Problem(X, [problems.Largest(rows, 1.0, share)])
    assert problem.objective(np.eye(2)) == pytest.approx(wanted, rel=1e-10)


@pytest.mark.parametrize("kind", ["between", "within", "all", "impostors"])
@pytest.mark.parametrize("capacity", [0, 30, 5000])
def test_largest_residual(kind, capacity):
    X, y = blobs(400, 4, classes=5)
    rows = row_sets(X, y)[kind]
    residuals = written_out(rows, X, np.eye(4))[0]
    value, indices = largest(rows, Embedding(X, np.eye(4)), Sampling(capacity, 0.05), Workers())
    assert value == pytest.approx(residuals.max(), rel=1e-12)
    assert capacity == 0 or residuals[indices].max() == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize("relation", ["within", "between", "all"])
@pytest.mark.parametrize("farthest", [False, True])
def test_partners_break_ties_towards_the_lower_index(relation, farthest):
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(500, 3)).astype(float), rng.integers(6, size=500)
    scores = np.square(X[:, None] - X).sum(axis=2) * (-1 if farthest else 1)
    allowed = {"within": y[:, None] == y, "between": y[:, None] != y, "all": True}[relation]
    scores[~(allowed & ~np.eye(500, dtype=bool))] = np.inf
    found, _ = PartnerSearch(X, y, relation, farthest=farthest).find(np.arange(500), 4, Workers())
    np.testing.assert_array_equal(found, np.argsort(scores, axis=1, kind="stable")[:, :4])

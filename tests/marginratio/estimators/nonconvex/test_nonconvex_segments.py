"""The distance along a segment, against numerical integration."""

import numpy as np
import pytest

from marginratio.estimators.nonconvex.regions import Regions, fill_distances, locate

STEPS = 400_000
METRICS = np.array([[[4.0, 1.0], [1.0, 2.0]], [[0.3, -0.2], [-0.2, 9.0]], [[1.0, 0.4], [0.4, 0.7]]])
APART = Regions(np.array([[0.0, 0.0], [5.0, 0.0]]), np.array([1.0, 1.5]), METRICS)
OVERLAPPING = APART._replace(centers=np.array([[0.0, 0.0], [1.0, 0.0]]))
NESTED = OVERLAPPING._replace(radii=np.array([3.0, 0.5]))
POINTLIKE = APART._replace(radii=np.zeros(2))

CASES = {
    "line misses": (APART, (-2, 3), (7, 2)),
    "ball ahead": (APART, (-4, 0.1), (-2, 0.2)),
    "ball behind": (APART, (7, 0.1), (9, 0.2)),
    "tangent": (APART, (-2, 1), (2, 1)),
    "nearly tangent": (APART, (-2, 0.999), (2, 0.999)),
    "passes through": (APART, (-2, -0.5), (2, 0.8)),
    "enters": (APART, (-2, 1), (0.2, 0.1)),
    "leaves": (APART, (0.2, 0.1), (1, 3)),
    "inside": (APART, (-0.3, 0.2), (0.5, -0.1)),
    "starts on the surface, inwards": (APART, (-1, 0), (2, 0.5)),
    "starts on the surface, outwards": (APART, (-1, 0), (-3, 0.5)),
    "chord": (APART, (-1, 0), (0, 1)),
    "through two": (APART, (-2, -0.4), (8, 0.6)),
    "from one into another": (APART, (0.1, 0.1), (5, 0.6)),
    "overlap uses up the background": (OVERLAPPING, (-1.2, 0.1), (2.6, 0.2)),
    "overlap leaves some background": (OVERLAPPING, (-6, 0.1), (6, 0.2)),
    "nested": (NESTED, (-1, 0.1), (2, 0.2)),
    "radius zero": (POINTLIKE, (-1, 0), (6, 0)),
    "very short": (APART, (0.5, 0.5), (0.5 + 1e-7, 0.5)),
}


def distance(regions, start, end):
    out = np.empty((1, 1))
    rows, others = (locate(np.array([point], float), regions) for point in (start, end))
    fill_distances(rows, others, out)
    return out[0, 0]


def integrate(regions, start, end):
    """Walk the segment by the midpoint rule. Overlapping balls each take from the background."""
    step = np.subtract(end, start)
    points = start + np.outer((np.arange(STEPS) + 0.5) / STEPS, step)
    shares = [
        np.mean(np.linalg.norm(points - center, axis=1) < radius)
        for center, radius in zip(regions.centers, regions.radii, strict=True)
    ]
    shares.append(max(1 - sum(shares), 0))
    return shares @ np.sqrt(step @ regions.metrics @ step)


@pytest.mark.parametrize("case", CASES)
def test_distance_matches_integration_in_both_directions(case):
    regions, start, end = CASES[case]
    # Each of the four crossings is placed to within half a step.
    expected = pytest.approx(integrate(regions, start, end), rel=10 / STEPS)
    assert distance(regions, start, end) == expected
    assert distance(regions, end, start) == expected


def test_distance_matches_integration_in_five_dimensions():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(4, 5, 3))
    regions = Regions(rng.normal(size=(3, 5)) / 2, np.full(3, 1.8), factors @ factors.mT)
    for start, end in rng.normal(size=(8, 2, 5)):
        expected = integrate(regions, start, end)
        assert distance(regions, start, end) == pytest.approx(expected, rel=20 / STEPS)


@pytest.mark.parametrize("point", [(0.2, 0.1), (1, 0), (3, 3)])
def test_a_point_is_at_distance_zero_from_itself(point):
    assert distance(APART, point, point) == 0


def test_a_detour_can_be_shorter():
    regions = Regions(np.zeros((1, 2)), np.ones(1), np.array([4 * np.eye(2), np.eye(2)]))
    assert distance(regions, (-2, 0), (2, 0)) == pytest.approx(6)
    detour = distance(regions, (-2, 0), (0, 1.2)) + distance(regions, (0, 1.2), (2, 0))
    assert detour == pytest.approx(2 * np.hypot(2, 1.2))

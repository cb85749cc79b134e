"""Objectives against their definitions, and gradients against finite differences."""

import numpy as np
import pytest

from marginratio.estimators.nonconvex.prototypes import NEAREST, SMOOTH, PrototypeLoss
from marginratio.estimators.nonconvex.regions import (
    Regions,
    fill_distances,
    locate,
    neighbor_pairs,
    region_objective,
    starting_regions,
)

ALPHA = 0.07


def differences(function, point, step=1e-6):
    slopes = np.empty_like(point)
    for index in np.ndindex(point.shape):
        change = np.zeros_like(point)
        change[index] = step
        slopes[index] = (function(point + change) - function(point - change)) / (2 * step)
    return slopes


def region_case(radius):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=(45, 3)) * 0.7, np.arange(45) % 3
    X[1] = X[3] = X[0]
    factors = rng.normal(size=(4, 3, 3))
    metrics = factors @ factors.mT / 3 + 0.1 * np.eye(3)
    regions = Regions(rng.normal(size=(3, 3)) / 2, radius * rng.uniform(0.8, 1.2, 3), metrics)
    return X, codes, neighbor_pairs(X, codes, 4, 0.3), regions


def test_region_objective_matches_its_definition():
    X, codes, pairs, regions = region_case(1.0)
    rho = np.empty((len(X), len(X)))
    fill_distances(locate(X, regions), locate(X, regions), rho)
    pull, push = [], []
    for i, row in enumerate(X):
        order = [j for j in np.argsort(np.linalg.norm(X - row, axis=1)) if j != i]
        pull += [max(rho[i, j] - 0.7, 0) for j in order if codes[j] == codes[i]][:4]
        push += [max(1.3 - rho[i, j], 0) for j in order if codes[j] != codes[i]][:4]
    expected = np.mean(pull) + np.mean(push) + ALPHA * sum(map(np.linalg.norm, regions.metrics))
    assert region_objective(X, pairs, regions, ALPHA)[0] == pytest.approx(expected)


@pytest.mark.parametrize("radius", [0.6, 1.4], ids=["mostly background", "mostly overlap"])
@pytest.mark.parametrize("field", Regions._fields)
def test_region_gradient(field, radius):
    X, _, pairs, regions = region_case(radius)

    def value(changed):
        return region_objective(X, pairs, regions._replace(**{field: changed}), ALPHA)[0]

    expected = differences(value, getattr(regions, field))
    gradient = region_objective(X, pairs, regions, ALPHA)[1]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(getattr(gradient, field), expected, rtol=1e-5, atol=1e-8)


def test_starting_regions_follow_the_published_recipe():
    X = np.array([[0.0, 0.0], [0.0, 1.0], [3.0, 0.0], [3.0, 1.0]])
    pairs = neighbor_pairs(X, np.array([0, 0, 1, 1]), 1, 0.5)
    start = starting_regions(X, pairs, 1, np.random.RandomState(0))
    np.testing.assert_allclose(start.centers, [[1.5, 0.5]])
    np.testing.assert_allclose(start.radii, [np.hypot(1.5, 0.5)])
    np.testing.assert_allclose(start.metrics, [np.diag([1.3, 0.9]), np.eye(2)])


def prototype_case(rule, owners):
    rng = np.random.default_rng(1)
    owners = np.array(owners)
    X, codes = rng.normal(size=(40, 3)), np.arange(40) % (owners[-1] + 1)
    return PrototypeLoss(X, codes, owners, rule, ALPHA), rng.normal(size=(3 + len(owners), 3)) * 0.4


def hinge_loss(squared, owners, own):
    return max(1 - squared[owners != own].min() + squared[owners == own].min(), 0)


def smooth_loss(squared, owners, own):
    sums = np.bincount(owners, np.exp(-squared))
    leads = np.delete(sums[own] - sums, own)
    return np.mean([1 - u if u <= 0 else (u - 2) ** 2 / 4 if u <= 2 else 0 for u in leads])


# Seven prototypes against one give leads above 2, where the smooth loss is flat.
OWNERS = [[0, 0, 1, 1], [0, 1, 1, 1, 2, 2, 3], [0] * 7 + [1]]


@pytest.mark.parametrize("owners", OWNERS)
@pytest.mark.parametrize(("rule", "loss"), [(NEAREST, hinge_loss), (SMOOTH, smooth_loss)])
def test_prototype_objective_matches_its_definition(rule, loss, owners):
    objective, parameters = prototype_case(rule, owners)
    L, prototypes = parameters[:3], parameters[3:]
    losses = [
        loss(((L @ x - prototypes) ** 2).sum(axis=1), objective.owners, own)
        for x, own in zip(objective.X, objective.codes, strict=True)
    ]
    expected = np.mean(losses) + ALPHA * (parameters**2).sum()
    assert objective.evaluate(parameters).value == pytest.approx(expected)


@pytest.mark.parametrize("owners", OWNERS)
@pytest.mark.parametrize("rule", [NEAREST, SMOOTH], ids=["nearest", "smooth"])
def test_prototype_gradient(rule, owners):
    objective, parameters = prototype_case(rule, owners)
    expected = differences(lambda point: objective.evaluate(point).value, parameters)
    gradient = objective.evaluate(parameters).gradient
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-8)

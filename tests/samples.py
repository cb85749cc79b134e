"""Small seeded data sets, and every builder with every option."""

from functools import partial

import numpy as np
from sklearn import datasets

from marginratio import problems, to_cvxpy


def blobs(n=30, p=3, classes=3, seed=0, separation=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % classes)
    return rng.normal(size=(n, p)) + separation * rng.normal(size=(classes, p))[y], y


def bundled(name, rows=None, columns=None):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(len(X))[:rows]
    X = X[chosen, :columns]
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1), y[chosen]


def squared_distances(X, M):
    differences = X[:, None] - X
    return np.einsum("ijp,pq,ijq->ij", differences, M, differences)


def random_psd(p, seed=0, rank=None):
    root = np.random.default_rng(seed).normal(size=(p, rank or p))
    return root @ root.T / p


def _from_pairs(X, y, **options):
    rng = np.random.default_rng(1)
    pairs = rng.integers(len(X), size=(150, 2))
    similar = y[pairs[:, 0]] == y[pairs[:, 1]]
    weights = rng.random(150)
    return problems.from_pairs(
        X, pairs, similar, margins=(1, 5), lam=0.05, weights=weights, **options
    )


def _from_triplets(X, y, **options):
    rng = np.random.default_rng(2)
    triplets = rng.integers(len(X), size=(900, 3))
    labels = y[triplets]
    triplets = triplets[(labels[:, 0] == labels[:, 1]) & (labels[:, 0] != labels[:, 2])]
    return problems.from_triplets(X, triplets, weights=3 * rng.random(len(triplets)), **options)


def _lmnn_around_a_prior(X, y, **options):
    terms = [*problems.lmnn(X, y).terms, problems.Frobenius(3.0, random_psd(X.shape[1]))]
    return problems.Problem(X, terms, **options)


def _tails_of_pushes(X, y, **options):
    triplets = problems.lmnn(X, y).terms[1].rows
    within = problems.AllPairs(y, "within", similar=True, margin=0.5)
    between = problems.AllPairs(y, "between", similar=False, margin=3.0)
    terms = [
        problems.Hinge(within, 0.05),
        problems.Largest(between, 20.0, 0.3),
        problems.Largest(triplets, 5.0, 0.02),
        problems.Largest(between, 1.0),
    ]
    return problems.Problem(X, terms, **options)


def _with(build, **fixed):
    return lambda X, y, **options: build(X, y, **fixed, **options)


BUILDERS = {
    "diameter": problems.margin_ratio,
    "intra": _with(problems.margin_ratio, dispersion="intra"),
    "diameter-tail": _with(problems.margin_ratio, tail=0.21),
    "intra-mean": _with(problems.margin_ratio, dispersion="intra", tail=1.0),
    "diameter-point": _with(problems.margin_ratio, slack="point", c=5),
    "intra-point-tail": _with(problems.margin_ratio, dispersion="intra", slack="point", tail=0.4),
    "lmnn": problems.lmnn,
    "lmnn-point": _with(problems.lmnn, n_neighbors=1, slack="point", loss_weight=4),
    "lmml": _with(problems.lmml, n_neighbors=2, loss_weight=0.3),
    "lmml-point": _with(problems.lmml, n_neighbors=1, slack="point", loss_weight=4),
    "transfer": problems.transfer,
    "transfer-published": lambda X, y, **options: problems.transfer(
        X, y, prior=random_psd(X.shape[1]), rule="published", **options
    ),
    "pairs": _from_pairs,
    "triplets": _from_triplets,
    "triplets-pull": _with(_from_triplets, regularizer="pull"),
    "own-terms": _lmnn_around_a_prior,
    "own-tails": _tails_of_pushes,
}


def assert_agree(results, tol):
    """Each ends optimal, and each one's bound lies under every other's objective."""
    assert [result.status for result in results] == ["optimal"] * len(results)
    objectives = [result.objective for result in results]
    assert max(result.lower_bound for result in results) <= min(objectives) * (1 + 1e-9)
    assert max(objectives) - min(objectives) <= tol * max(objectives)


def drawn_tuples(y, count, seed=0):
    """Return `count` pairs of each kind and their labels, triplets, and quadruplets."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.integers(len(y), size=(4, 30 * count))
    fitting = (a != b) & (y[a] == y[b]) & (y[c] != y[d]) & (y[a] != y[d])
    quadruplets = np.column_stack([a, b, c, d])[fitting][:count]
    pairs = np.vstack([quadruplets[:, :2], quadruplets[:, 2:]])
    return pairs, np.repeat([1, -1], count), quadruplets[:, [0, 1, 3]], quadruplets


def _on_pairs(build):
    return lambda X, y, **options: build(X, *drawn_tuples(y, 40)[:2], **options)


def squared_excess(d):
    excess = np.maximum(d - 1, 0)
    return excess @ excess, 2 * excess


def _own_loss_beside_a_hinge(X, y, **options):
    pairs = drawn_tuples(y, 40)[0]
    pull = problems.Smooth(pairs[:40], squared_excess, expression=_squared_excess_expression)
    push = problems.Hinge(problems.Pairs(pairs[40:], similar=False, margin=4.0))
    return problems.Problem(X, [problems.LogDet(0.5), pull, push], **options)


def _squared_excess_expression(d):
    import cvxpy as cp

    return cp.sum_squares(cp.pos(d - 1))


SMOOTH_BUILDERS = {
    "soft-lmnn": _with(problems.soft_lmnn, n_neighbors=3, beta=0.8),
    "itml": _on_pairs(partial(problems.itml, bounds=(1.0, 9.0))),
    "mmc": _on_pairs(problems.mmc),
    "lsml": lambda X, y, **options: problems.lsml(X, drawn_tuples(y[::-1], 40)[3], **options),
    "soft-pairs": _on_pairs(partial(problems.soft_pairs, beta=0.8, threshold=3.0)),
    "soft-triplets": lambda X, y, **options: problems.soft_triplets(
        X, drawn_tuples(y, 40)[2], beta=0.8, **options
    ),
    "own-loss": _own_loss_beside_a_hinge,
}


def reference_optimum(problem, **settings):
    """Return Clarabel's own value of the cvxpy model, which no certificate has touched."""
    import cvxpy as cp

    _, objective, constraints = to_cvxpy(problem)
    return cp.Problem(objective, constraints).solve("CLARABEL", **settings)

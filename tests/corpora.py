"""Seeded retrieval tasks, and their loss written out."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp


def corpus(queries=40, documents=25, features=4, seed=0, noise=0.4):
    """Return queries, unit-length documents, matches and grades.

    A query is a distorted, noisy copy of its document. Every third has a second, lesser match.
    """
    random = np.random.default_rng(seed)
    D = random.normal(size=(documents, features))
    D /= np.linalg.norm(D, axis=1, keepdims=True)
    own = random.integers(documents, size=queries)
    distortion = np.eye(features) + 0.7 * random.normal(size=(features,) * 2) / np.sqrt(features)
    Q = D[own] @ distortion + noise * random.normal(size=(queries, features)) / np.sqrt(features)
    second = np.argsort(cdist(D[own[::3]], D), axis=1)[:, 1]
    asked = np.append(np.arange(queries), np.arange(0, queries, 3))
    matches = np.column_stack([asked, np.append(own, second)])
    return Q, D, matches, np.repeat([3.0, 1.0], [queries, len(second)])


def grade_table(shape, matches, grades):
    table = np.zeros(shape)
    table[matches[:, 0], matches[:, 1]] = grades
    return table


def softmax_loss(rho, matches, grades):
    table = grade_table(rho.shape, matches, grades)
    log_sums = logsumexp(np.where(table > 0, -np.inf, -rho), axis=1, keepdims=True)
    return (table / table.sum(axis=1, keepdims=True) * np.logaddexp(0, rho + log_sums)).sum()


def query_objective(query_map, Q, D, matches, grades, beta, lam):
    rho = beta * cdist(Q @ query_map.T, D, "sqeuclidean")
    return (
        softmax_loss(rho, matches, grades)
        + lam * np.square(query_map - np.eye(Q.shape[1])).sum() / 2
    )

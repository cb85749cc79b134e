"""Assemble a problem from terms, and have `solve` certify a solver of your own."""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import marginratio as mr
from marginratio.problems import Frobenius, Hinge, Triplets


class DualAscent:
    """Accelerated projected gradient on the dual of one Frobenius and one Hinge term."""

    name = "dual-ascent"

    def run(self, problem, options):
        penalty, loss = problem.terms
        anchor, near, far, offset = loss.rows.take(np.arange(len(loss.rows)))
        u, v = problem.X[anchor] - problem.X[near], problem.X[anchor] - problem.X[far]
        # Row k has the residual offset[k] + <A[k], M>.
        A = np.einsum("ki,kj->kij", u, u) - np.einsum("ki,kj->kij", v, v)
        step = 2 * penalty.weight / np.linalg.norm(A.reshape(len(A), -1), 2) ** 2

        def best_metric(multipliers):
            unconstrained = penalty.prior - np.tensordot(multipliers, A, 1) / (2 * penalty.weight)
            values, vectors = np.linalg.eigh(unconstrained)
            return vectors * np.maximum(values, 0) @ vectors.T

        multipliers = previous = np.zeros(len(A))
        for k in range(1, 20_000):
            ahead = multipliers + (k - 1) / (k + 2) * (multipliers - previous)
            residuals = offset + np.tensordot(A, best_metric(ahead))
            previous, multipliers = multipliers, np.clip(ahead + step * residuals, 0, loss.weights)
            if k % 100 == 0:
                # One entry per term. `solve` stops asking once the gap is within `tol`.
                yield best_metric(multipliers), [None, multipliers]


X, y = load_iris(return_X_y=True)
drawn = np.random.default_rng(0).integers(len(X), size=(1000, 3))
anchor, near, far = y[drawn.T]
triplets = Triplets(drawn[(anchor == near) & (anchor != far)], margin=2.0)

# Meet the triplets, while staying near the Euclidean metric.
problem = mr.Problem(scale(X), [Frobenius(1.0, prior=np.eye(4)), Hinge(triplets, 0.5)])
print(mr.solve(problem, DualAscent()))
print(mr.solve(problem))

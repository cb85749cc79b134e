"""Solve one problem, check its certificate, and let four solvers race on it."""

from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import marginratio as mr

X, y = load_iris(return_X_y=True)
problem = mr.problems.margin_ratio(scale(X[::2]), y[::2])

result = mr.solve(problem, tol=1e-6)
print(result)

# The proof needs no trust in the solver: `certify` scans every pair again.
print(mr.certify(problem, result.metric, result.dual))

print(mr.compare(problem, ["admm", "ipm", "clarabel", "scs"]))

"""Add a constraint that no builder offers, by handing the problem to cvxpy."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import marginratio as mr

X, y = load_iris(return_X_y=True)
# cvxpy writes out every pair and rescales nothing, so keep the data small and standardised.
problem = mr.problems.margin_ratio(scale(X[::3]), y[::3])
free = mr.solve(problem)

M, objective, constraints = mr.to_cvxpy(problem)
budget = np.trace(free.metric) / 2
cp.Problem(objective, [*constraints, cp.trace(M) <= budget]).solve("CLARABEL")

# The certificate does not cover added constraints, but `objective` values any matrix.
for name, metric in {"free": free.metric, "constrained": M.value}.items():
    print(f"{name:12} trace {np.trace(metric):6.3f}, objective {problem.objective(metric):.2f}")

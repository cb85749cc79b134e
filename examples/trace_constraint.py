"""Add a hard constraint on M to a builder's problem, and keep the certificate."""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import marginratio as mr
from marginratio.problems import Affine, Hard

X, y = load_iris(return_X_y=True)
problem = mr.problems.margin_ratio(scale(X), y)
free = mr.solve(problem)

budget = Hard(Affine([np.eye(4)], [np.trace(free.metric) / 2]))
constrained = mr.solve(mr.Problem(problem.X, [*problem.terms, budget]))

for name, result in {"free": free, "constrained": constrained}.items():
    print(f"{name:12} trace {np.trace(result.metric):6.3f}, objective {result.objective:.2f}")

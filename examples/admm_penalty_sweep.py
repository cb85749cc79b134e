"""See how the ADMM's penalty affects the iterations that it needs."""

from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import marginratio as mr

X, y = load_iris(return_X_y=True)
problem = mr.problems.lmnn(scale(X), y)

solvers = {
    f"fixed at {penalty:g}": mr.solvers.ADMM(penalty=penalty, adaptive=False)
    for penalty in (0.001, 0.01, 0.1, 1, 10)
}
solvers["adaptive"] = mr.solvers.ADMM()
print(mr.compare(problem, solvers, max_iter=50_000))

"""Learn from graded judgements with a loss of your own, and get a certificate for it."""

import numpy as np
from scipy.stats import spearmanr
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

import marginratio as mr
from marginratio.problems import LogDet, Smooth

X, progress = map(scale, load_diabetes(return_X_y=True))
random = np.random.default_rng(0)
pairs, test_pairs = random.integers(300, size=(3000, 2)), random.integers(300, 442, (3000, 2))
wanted = np.ptp(progress[pairs], axis=1) ** 2  # Patients with like outcomes should be close.


def pseudo_huber(d):
    """Return a loss that outliers cannot dominate, and its gradient in the squared distances."""
    root = np.hypot(1, d - wanted)
    return np.sum(root - 1), (d - wanted) / root


result = mr.solve(mr.Problem(X, [LogDet(1.0, np.eye(10) / 10), Smooth(pairs, pseudo_huber)]))
print(result)

for name, Z in {"Euclidean": X, "learned": X @ result.components.T}.items():
    lengths = np.linalg.norm(Z[test_pairs[:, 0]] - Z[test_pairs[:, 1]], axis=1)
    agreement = spearmanr(lengths, np.ptp(progress[test_pairs], axis=1)).statistic
    print(f"{name:10} rank correlation on new patients: {agreement:.3f}")

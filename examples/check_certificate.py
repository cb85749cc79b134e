"""Check a saved margin-ratio certificate in plain NumPy, trusting no code of the package.

    python check_certificate.py DATA.npz RESULT.npz [C]

DATA.npz holds X and y. RESULT.npz is of the diameter problem, with pair slacks and no tail, and C
is n / 2 by default. With no arguments, the command line first solves a small seeded problem.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def multipliers(saved, term, residuals, bound):
    """Return one term's multipliers from 0 to `bound`, given its residuals at the reference."""
    values, entry = np.zeros(len(residuals)), json.loads(str(saved["header"]))["dual"][term]
    if entry is not None:
        if entry["level"] is not None:
            values[residuals > entry["level"]] = bound
        values[saved[f"dual_{term}_indices"]] = saved[f"dual_{term}_values"]
    return np.clip(values, 0, bound)


def check(data_path, result_path, c=None):
    """Print an interval that holds the least c * max rho + sum of max(2 - rho, 0) over M."""
    data, saved = dict(np.load(data_path)), dict(np.load(result_path))
    X, y = (data["X"] - saved.get("mean", 0)) / saved.get("scale", 1), data["y"]
    c = len(X) / 2 if c is None else float(c)

    # Pairs are numbered along the rows of the upper triangle, with the points sorted by class.
    first, second = np.argsort(y, kind="stable")[np.array(np.triu_indices(len(X), 1))]
    pairs, between = X[first] - X[second], y[first] != y[second]

    def rho(L):
        return np.square(pairs @ L.T).sum(axis=1)

    distances = rho(saved["components"])
    objective = c * distances.max() + np.maximum(2 - distances[between], 0).sum()

    # For u >= 0 with sum(u) <= c, and 0 <= v <= 1, the objective at any M is at least
    # 2 sum(v) + <pull - push, M>. Scaling v down until pull - push is PSD leaves 2 sum(v).
    reference = rho(saved.get("dual_reference", np.zeros((1, X.shape[1]))))
    u, v = multipliers(saved, 0, reference, c), multipliers(saved, 1, 2 - reference[between], 1)
    u *= c / max(u.sum(), c)
    # Directions in which no two points differ, as with a constant column, play no part.
    scaled = pairs / np.maximum(np.abs(pairs).max(axis=0), np.finfo(float).tiny)
    span = np.linalg.svd(scaled, full_matrices=False)[0][:, : np.linalg.matrix_rank(scaled)]
    push, bound = (span[between].T * v) @ span[between], 0.0
    for share in 10.0 ** -np.arange(1, 11):  # A little of every pair makes pull invertible.
        pull = (span.T * ((1 - share) * u + share * c / len(u))) @ span
        whitening = np.linalg.inv(np.linalg.cholesky(pull))
        excess = np.linalg.eigvalsh(whitening @ push @ whitening.T)[-1]
        bound = max(bound, 2 * v.sum() / max(excess, 1))

    claimed = json.loads(str(saved["header"]))
    print(f"claimed: {claimed['lower_bound']:.10g} <= optimum <= {claimed['objective']:.10g}")
    print(f"checked: {bound:.10g} <= optimum <= {objective:.10g}")
    print(f"gap: {1 - bound / objective:.1e}")


if sys.argv[1:]:
    check(*sys.argv[1:])
else:
    with tempfile.TemporaryDirectory() as folder:
        data, result = Path(folder, "data.npz"), Path(folder, "result.npz")
        y = np.arange(200) % 3
        np.savez(data, X=np.random.default_rng(0).normal(size=(200, 4)) + np.eye(3, 4)[y], y=y)
        solve = ["solve", data, "--standardize", "--tol", "1e-6", "--output", result]
        subprocess.run([sys.executable, "-m", "marginratio", *solve], check=True)
        check(data, result)

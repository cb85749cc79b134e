"""A reader of SDPA's sparse format, from its definition, and a solve of what it reads."""

from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.sparse import coo_array


def solve_file(path):
    """Return the least c'x with sum x_i F_i - F_0 PSD, that x, and the first block there."""
    lines = [line for line in Path(path).read_text("ascii").splitlines() if line[0] not in '*"']
    count, blocks = int(lines[0]), int(lines[1])
    sizes, costs = [int(size) for size in lines[2].split()], np.array(lines[3].split(), float)
    entries = np.array([line.split() for line in lines[4:]], float)
    matrix, block, row, column = entries[:, :4].astype(int).T
    assert (len(sizes), len(costs)) == (blocks, count) and 0 not in sizes
    assert (row <= column).all() and len(np.unique(entries[:, :4], axis=0)) == len(entries)
    assert set(block) == set(range(1, blocks + 1)) and set(matrix) >= set(range(1, count + 1))

    x, values, constraints = cp.Variable(count), [], []
    for number, size in enumerate(sizes, 1):
        own = block == number
        i, j, cells = row[own] - 1, column[own] - 1, size**2 if size > 0 else -size
        assert size > 0 or (i == j).all()
        places = i * size + j if size > 0 else i
        F = coo_array((entries[own, 4], (places, matrix[own])), shape=(cells, count + 1))
        value = F @ cp.hstack([-1, x])
        if size > 0:
            upper = cp.reshape(value, (size, size), order="C")
            value = upper + cp.multiply(1 - np.eye(size), upper.T)
        values.append(value)
        constraints.append(value >> 0 if size > 0 else value >= 0)
    optimum = cp.Problem(cp.Minimize(costs @ x), constraints).solve("CLARABEL")
    return optimum, x.value, values[0].value

"""The cost of a warm-started path of ten problems, as a share of ten cold solves."""

import sys

import numpy as np

import marginratio as mr

from .common import data_parser, load, markdown_table, standardize, timed


def main() -> int:
    folder, lines, shares = data_parser(__doc__).parse_args().data, [], []
    factors = np.geomspace(10**-0.5, 10**0.5, 10)
    for name in ("heart", "diabetes", "wdbc"):
        X, y = load(folder, name)
        X = standardize(X)
        for label, path in {
            "c": [mr.problems.margin_ratio(X, y, c=f * len(X) / 2) for f in factors],
            "loss_weight": [mr.problems.lmnn(X, y, loss_weight=f) for f in factors],
        }.items():
            mr.solve(path[0])
            # In turns, so that a change in the machine's speed falls on both alike.
            works = (lambda p=path: [mr.solve(each) for each in p], lambda p=path: mr.solve_path(p))
            cold, warm = np.median([[timed(work)[0] for work in works] for _ in range(5)], axis=0)
            shares.append(warm / cold)
            lines.append([name, label, f"{cold:.2f}", f"{warm:.2f}", f"{shares[-1]:.2f}"])
    print(markdown_table(["set", "path over", "cold, s", "path, s", "share"], lines))
    return int(max(shares) > 0.5)


if __name__ == "__main__":
    sys.exit(main())

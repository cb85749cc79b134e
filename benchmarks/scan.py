"""Pairs per second of the scan, beside a bare float32 matrix product of the same shape."""

import sys

import numpy as np
from threadpoolctl import threadpool_limits

import marginratio as mr
from marginratio.problems.rows.distances import Embedding
from marginratio.problems.scan.hinge import scan
from marginratio.problems.scan.sampling import Sampling
from marginratio.problems.support.workers import Workers

from .common import data_parser, load, markdown_table, standardize, timed

TILE = (256, 512)


def product_rate(Z: np.ndarray) -> float:
    """Return the entries per second of Z Z', with two columns for the norms, tile by tile."""
    points = np.column_stack([Z, np.ones((len(Z), 2))]).astype(np.float32)
    out, (height, width) = np.empty(TILE, np.float32), TILE
    tops, lefts = range(0, len(Z) - height, height), range(0, len(Z) - width, width)

    def multiply() -> None:
        for top in tops:
            for left in lefts:
                np.dot(points[top : top + height], points[left : left + width].T, out=out)

    return len(tops) * len(lefts) * out.size / min(timed(multiply)[0] for _ in range(3))


def main() -> int:
    X, y = load(data_parser(__doc__).parse_args().data, "letter")
    X, lines, missed = standardize(X), [], False
    pairs = len(mr.problems.AllPairs(y, "between", similar=False, margin=2))
    with threadpool_limits(1):
        for name, build in (("margin ratio", mr.problems.margin_ratio), ("LMNN", mr.problems.lmnn)):
            problem = build(X, y)
            result = mr.solve(problem)
            at = Embedding(X, result.components[: result.rank].T)
            bare, rates = product_rate(at.Z), []
            for threads in (1, 2):
                arguments = problem.terms[1].rows, 1.0, at, 0.0, Sampling(10_000), Workers(threads)
                rates.append(pairs / min(timed(lambda a=arguments: scan(*a))[0] for _ in range(5)))
            # In turns, so that a change in the machine's speed falls on both alike.
            runs = [
                [timed(lambda b=build, k=k: mr.solve(b(X, y), n_jobs=k))[0] for k in (1, 2)]
                for _ in range(5)
            ]
            solves = np.median(runs, axis=0)
            missed |= rates[0] < 0.5 * bare or solves[0] < 1.5 * solves[1]
            cells = [f"{rate / 1e6:,.0f}" for rate in (bare, *rates)]
            gain = f"{solves[0]:.2f} s, {solves[1]:.2f} s: {solves[0] / solves[1]:.2f}x"
            lines.append([name, *cells, f"{rates[0] / bare:.0%}", gain])
    header = ["at the optimum of", "bare product", "scan", "scan, 2 threads", "scan / product"]
    print("Millions of pairs per second, on letter\n")
    print(markdown_table([*header, "whole solve, 1 and 2 threads"], lines))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

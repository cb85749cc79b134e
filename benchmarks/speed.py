"""CPU seconds of builder plus solve, to one certified tolerance: native against general solvers."""

import json
import multiprocessing
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import marginratio as mr
from marginratio.solvers.cvxpy_backend import model

from .common import cpu_timed, data_parser, load, markdown_table, standardize, variants

# No setting of any solver may be chosen by looking at the held-out sets.
SUITES = {
    "tuning": ("haberman", "heart", "fourclass", "diabetes"),
    "held-out": ("wine", "liver", "balance", "ilpd"),
}
TOLERANCES = {"admm": 1e-4, "auto": 1e-6}
TARGETS = {
    '"admm", tuning sets': 100,
    '"auto", tuning sets': 500,
    '"auto", held-out sets': 300,
    '"auto" over Clarabel in the loop': 10,
    "Clarabel's own solve time over ours, 20 x 3": 1,
}
SCS_CAP_SECONDS = 20.0
Build = Callable[[], mr.Problem]


def lines(folder: Path, name: str) -> Iterator[tuple[str, list[Build]]]:
    """Yield margin ratio on 60% of a set, at two values of c, each as its variants' builders."""
    X, y = load(folder, name)
    points = np.random.default_rng(0).permutation(len(X))[: int(0.6 * len(X))]
    forms = list(variants(standardize(X[points]), y[points]))
    for label, c in (("1", 1.0), ("n/2", None)):
        builds: list[Build] = [partial(mr.problems.margin_ratio, *form, c=c) for form in forms]
        yield f"{name}, {len(points)} x {X.shape[1]}, c = {label}", builds


def certified_seconds(builds: list[Build], solver: object, tol: float, repeats: int) -> list[float]:
    """Return each variant's median time, after one solve that compiles and imports."""

    def seconds(build: Build) -> float:
        taken, result = cpu_timed(lambda: mr.solve(build(), solver, tol=tol))
        if result.status != "optimal":
            raise RuntimeError(f"{solver} did not certify {build()}")
        return taken

    seconds(builds[0])
    return [median(seconds(build) for _ in range(repeats)) for build in builds]


class Baselines:
    """The full-model solvers' times, which take so long that a file can keep them."""

    def __init__(self, path: Path | None):
        self._path = path
        self._known = json.loads(path.read_text()) if path and path.exists() else {}

    def seconds(self, label: str, build: Build, solver: str, tol: float, cap: float) -> float:
        """Return the better of a solver's times on the scaled and the raw model.

        It is inf if on both the solver ends or reaches `cap` with no certificate.
        """
        key = f"{label}, {solver}, {tol:g}, cap {cap:g}"
        if key not in self._known:
            mr.solve(mr.problems.margin_ratio([[0, 1], [1, 0], [3, 3]], [0, 0, 1]), solver)
            best, problem = _capped_seconds(build, solver, tol, cap), build()
            if not np.array_equal(model.scaling(problem), raw := np.eye(problem.X.shape[1])):
                with patch.object(model, "scaling", return_value=raw):
                    best = min(best, _capped_seconds(build, solver, tol, min(best, cap)))
            self._known[key] = best
            if self._path:
                self._path.write_text(json.dumps(self._known, indent=1))
        return self._known[key]


def _capped_seconds(build: Build, solver: str, tol: float, cap: float) -> float:
    """Solve in a process that a timer can end, as SCS's time limit leaves out its set-up."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_baseline, args=(build, solver, tol, cap, theirs))
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGPROF):
        raise RuntimeError(f"{solver} failed on {build()}")
    return ours.recv() if ours.poll() else np.inf


def _baseline(build: Build, solver: str, tol: float, cap: float, pipe: Connection) -> None:
    signal.setitimer(signal.ITIMER_PROF, cap)
    seconds, result = cpu_timed(lambda: mr.solve(build(), solver, tol=tol))
    pipe.send(seconds if result.status == "optimal" else np.inf)


def tiny_seconds() -> tuple[list[float], list[float]]:
    """Return our times on 20 x 3, and Clarabel's own: without cvxpy's model or the certificate."""
    import clarabel

    y = np.arange(20) % 2
    X = standardize(np.random.default_rng(0).normal(size=(20, 3)) + y[:, None])
    builds: list[Build] = [partial(mr.problems.margin_ratio, *form) for form in variants(X, y)]
    theirs, real = [], clarabel.DefaultSolver

    def recorded(*data: object) -> object:
        theirs.append(cpu_timed(lambda: real(*data).solve())[0])
        return real(*data)

    clarabel.DefaultSolver = recorded
    try:
        certified_seconds(builds, "clarabel", TOLERANCES["auto"], 5)
    finally:
        clarabel.DefaultSolver = real
    return certified_seconds(builds, "auto", TOLERANCES["auto"], 5), theirs


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--sets", nargs="+", help="run only these sets")
    parser.add_argument("--solvers", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--baselines", type=Path, help="a JSON file that keeps the rivals' times")
    parser.add_argument("--cap", type=float, default=300.0, help="CPU seconds for a rival's run")
    arguments = parser.parse_args()
    baselines, gains = Baselines(arguments.baselines), defaultdict(list)
    looped = mr.solvers.Cvxpy("CLARABEL", working_set=True)
    chosen = [
        (suite, *line)
        for suite, names in SUITES.items()
        for name in names
        if name in (arguments.sets or names)
        for line in lines(arguments.data, name)
    ]
    for solver in arguments.solvers:
        tol, header = TOLERANCES[solver], ["problem", "Clarabel", "SCS", f'"{solver}"', "slowest"]
        header += ["speed-up", *["Clarabel in the loop", "speed-up over it"] * (solver == "auto")]
        print(f"\nCPU seconds to {tol:g}\n\n{markdown_table(header, [])}")
        for suite, label, builds in chosen:
            clarabel = baselines.seconds(label, builds[0], "clarabel", tol, arguments.cap)
            cap = min(clarabel, arguments.cap, SCS_CAP_SECONDS)
            scs = baselines.seconds(label, builds[0], "scs", tol, cap)
            ours = certified_seconds(builds, solver, tol, 3)
            cells = [label, f"{clarabel:.2f}" if clarabel < np.inf else f"> {arguments.cap:g}"]
            cells += [f"{scs:.2f}" if scs < cap else "slower" if cap == clarabel else f"> {cap:g}"]
            cells += [f"{median(ours):.4f}", f"{max(ours):.4f}", ""]
            if clarabel < np.inf:  # A line that Clarabel does not certify in time is left out.
                gains[f'"{solver}", {suite} sets'].append(gain := clarabel / median(ours))
                cells[-1] = f"{gain:,.0f}"
            if solver == "auto":
                fair = certified_seconds(builds[:1], looped, tol, 1)[0]
                gains['"auto" over Clarabel in the loop'].append(fair / median(ours))
                cells += [f"{fair:.3f}", f"{fair / median(ours):.1f}"]
            print("| " + " | ".join(cells) + " |", flush=True)

    ours, theirs = tiny_seconds()
    gains["Clarabel's own solve time over ours, 20 x 3"].append(median(theirs) / median(ours))
    print(f'\n20 x 3: "auto" {median(ours):.4f}, slowest {max(ours):.4f}', end="")
    print(f"; Clarabel alone {median(theirs):.4f}\n")
    means = {name: geometric_mean(values) for name, values in gains.items()}
    rows = [(name, f"{mean:.1f}", TARGETS.get(name, "")) for name, mean in means.items()]
    print(markdown_table(["speed-up", "geometric mean", "target"], rows))
    least = min(gains.get('"admm", tuning sets', [np.inf]))
    return int(least < 10 or any(mean < TARGETS.get(name, 0) for name, mean in means.items()))


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())

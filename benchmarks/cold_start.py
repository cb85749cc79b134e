"""Time first runs with an empty kernel cache, and list what each kernel costs to compile.

Times are CPU seconds of a new process, imports included. `--beside` takes another checkout, whose
runs alternate with this one's.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from .common import markdown_table

_WINE = """
import marginratio as mr
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale
X, y = load_wine(return_X_y=True)
mr.solve(mr.problems.{}(scale(X), y), {!r})
"""
_COMMAND = "from marginratio.cli import main; main({!r}.split())"
WORK = {
    "margin ratio": _WINE.format("margin_ratio", "auto"),
    "LMNN": _WINE.format("lmnn", "auto"),
    "soft LMNN": _WINE.format("soft_lmnn", "auto"),
    "ADMM": _WINE.format("margin_ratio", "admm"),
    "evaluate": _COMMAND.format("evaluate wine --standardize"),
    "compile": _COMMAND.format("compile"),
}
# A kernel's time includes that of the functions that it is the first to call.
_LISTENER = """
import sys, time
from numba.core import event

class Listener(event.Listener):
    starts = []

    def on_start(self, happened):
        self.starts.append(time.process_time())

    def on_end(self, happened):
        seconds, name = time.process_time() - self.starts.pop(), happened.data["dispatcher"].py_func
        if not self.starts:
            print(f"| {name.__module__}.{name.__name__} | {seconds:.2f} |", file=sys.stderr)

event.register("numba:compile", Listener())
"""


def first_run(checkout: Path, program: str) -> tuple[float, list[str]]:
    """Return a program's CPU seconds with an empty cache, and a table's line for each kernel."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as cache:
        settings = {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-c", _LISTENER + program]
        done = subprocess.run(
            command,
            cwd=cache,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=True,
        )
    kernels = [line for line in done.stderr.splitlines() if line.startswith("| ")]
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, kernels


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--beside", type=Path, help="another checkout")
    arguments, rows = parser.parse_args(), []
    for name in arguments.work:
        seconds, kernels = first_run(Path(__file__).parents[1], WORK[name])
        print(markdown_table([f"kernel, for {name}", "seconds"], []), *kernels, "", sep="\n")
        other = first_run(arguments.beside.resolve(), WORK[name])[0] if arguments.beside else None
        rows.append(
            [name, f"{seconds:.1f}", *([f"{other:.1f}", f"{seconds / other:.2f}"] if other else [])]
        )
    print(markdown_table(["first run", "seconds", "beside", "ratio"][: len(rows[0])], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Record what a release saves and offers: python -m tests.released.record tests/released/NAME

Run it once, on the release's own code. Recorded folders never change.
"""

import inspect
import json
import pickle
import sys
from argparse import _SubParsersAction
from pathlib import Path

import numpy as np

import marginratio as mr
from marginratio import estimators
from marginratio.cli.arguments import parser
from tests.samples import BUILDERS, SMOOTH_BUILDERS, blobs, drawn_tuples

MODULES = (mr, mr.problems, mr.solvers, mr.plots, estimators)
X, y = blobs(18, 3, separation=1.5)
EVERY_BUILDER = BUILDERS | SMOOTH_BUILDERS
pairs, similar, triplets, quadruplets = drawn_tuples(y, 20)
TUPLES = {
    **dict.fromkeys(("ITML", "MMC", "PairMetric"), (X[pairs], similar)),
    "TripletMetric": (X[triplets],),
    "LSML": (X[quadruplets],),
}


def parameters(function):
    return [
        [name, found.kind.name, None if found.default is found.empty else repr(found.default)]
        for name, found in inspect.signature(function).parameters.items()
    ]


def signatures():
    """Return the parameters of every public function, class and method."""
    found = {}
    for module in MODULES:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                found[path] = parameters(value)
            elif inspect.isclass(value):
                found[path] = []
                for member, method in inspect.getmembers(value, inspect.isroutine):
                    ours = (getattr(method, "__module__", None) or "").startswith("marginratio")
                    if ours and (member == "__init__" or not member.startswith("_")):
                        found[f"{path}.{member}"] = parameters(method)
    return found


def flags():
    """Return each command's flags, with their defaults and choices."""
    (commands,) = (each for each in parser()._actions if isinstance(each, _SubParsersAction))
    return {
        f"{name} {flag}": [repr(action.default), list(action.choices or ())]
        for name, command in commands.choices.items()
        for action in command._actions
        for flag in action.option_strings or [action.dest]
    }


def output(estimator):
    return estimator.transform(X) if _transforms(estimator) else estimator.predict(X)


def _transforms(estimator):
    return type(estimator).__name__ in TUPLES or not hasattr(estimator, "predict")


def fit(estimator):
    return estimator.fit(*TUPLES.get(type(estimator).__name__, (X, y)))


def record(folder):
    folder.mkdir()
    lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (signatures() | flags()).items()]
    (folder / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    solved = {}
    for name, build in EVERY_BUILDER.items():
        problem = build(X, y, diagonal=name.endswith("mean"))
        solved[name] = problem, mr.solve(problem, tol=1e-6)
        solved[name][1].save(folder / f"{name}.npz")
    plain = [getattr(estimators, name)() for name in estimators.__all__ if name != "Supervised"]
    plain += [estimators.Supervised(estimators.ITML()), estimators.SoftLMNN(n_components=2)]
    fitted = [fit(estimator) for estimator in plain]
    for solver in (mr.solvers.ADMM(penalty=2.0), mr.solvers.Cvxpy("clarabel")):
        fitted.append(estimators.LMNN(solver=solver).fit(X, y))
    problem, result = solved["diameter"]
    saved = {
        "solved": solved,
        "fitted": [(estimator, np.asarray(output(estimator))) for estimator in fitted],
        "distance": fitted[-1].get_metric(),
        "comparison": mr.compare(problem, ["admm", "ipm", "osqp"]),
        "certificate": mr.certify(problem, result.metric, result.dual),
        "diagnostics": mr.problems.diagnostics(X, y, result.metric),
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(saved, protocol=4))


if __name__ == "__main__":
    record(Path(sys.argv[1]))

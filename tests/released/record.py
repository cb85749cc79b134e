"""Record what a release saves and offers: python -m tests.released.record tests/released/NAME

Run it once, on the release's own code. Recorded folders never change.
"""

import inspect
import json
import pickle
import sys
import tempfile
from argparse import _SubParsersAction
from pathlib import Path

import numpy as np

import marginratio as mr
from marginratio import estimators
from marginratio.cli import main
from marginratio.cli.arguments import parser
from marginratio.problems import L1, Affine, AllPairs, Hard, Pairs
from tests.corpora import corpus
from tests.samples import BUILDERS, SMOOTH_BUILDERS, blobs, drawn_tuples

MODULES = (mr, mr.problems, mr.solvers, mr.plots, estimators)
X, y = blobs(18, 3, separation=1.5)
pairs, similar, triplets, quadruplets = drawn_tuples(y, 20)
CORPUS = corpus(12, 8, 3)
TUPLES = {
    **dict.fromkeys(("ITML", "MMC", "PairMetric", "SDML"), (X[pairs], similar)),
    "TripletMetric": (X[triplets],),
    "LSML": (X[quadruplets],),
    "RetrievalAdapter": CORPUS,
}
WIDE_X, WIDE_Y = blobs(6, 1001, classes=2, separation=0.05)


def lmnn_with(*terms):
    return lambda X, y, **options: mr.Problem(X, [*mr.problems.lmnn(X, y).terms, *terms], **options)


EVERY_BUILDER = {
    **BUILDERS,
    **SMOOTH_BUILDERS,
    "l1": lmnn_with(L1(0.5)),
    "hard-trace": lmnn_with(Hard(Affine([np.eye(3)], [1.0]))),
    "hard-margin": lmnn_with(Hard(AllPairs(y, "between", similar=False, margin=1.0))),
    "hard-equalities": lmnn_with(Hard(Pairs([[0, 1]], similar=True, margin=2.0), equal=True)),
    "sparse-lmnn": lambda X, y, **options: mr.problems.sparse_lmnn(X, y, lam=1.0, **options),
    "sdml": lambda X, y, **options: mr.problems.sdml(X, pairs, similar, **options),
    "retrieval": lambda X, y, **options: mr.problems.retrieval(*CORPUS[:3], beta=2.0, **options),
    "wide-lmml": lambda X, y, **options: mr.problems.lmml(WIDE_X, WIDE_Y, n_neighbors=1, **options),
    "wide-soft-lmnn": lambda X, y, **options: mr.problems.soft_lmnn(WIDE_X, WIDE_Y, **options),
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
    if isinstance(estimator, estimators.RetrievalAdapter):
        return np.vstack([estimator.transform_queries(X), estimator.transform_documents(X)])
    return estimator.transform(X) if _transforms(estimator) else estimator.predict(X)


def _transforms(estimator):
    return type(estimator).__name__ in TUPLES or not hasattr(estimator, "predict")


def fit(estimator):
    return estimator.fit(*TUPLES.get(type(estimator).__name__, (X, y)))


def record_maps(folder, side):
    """Write the command line's file of retrieval maps, and return what they make of X."""
    maps = str(folder / f"maps-{side}.npz")
    with tempfile.TemporaryDirectory() as scratch:
        queries, documents, matches = (f"{scratch}/{name}" for name in ("q.npy", "d.npy", "m.csv"))
        np.save(queries, CORPUS[0])
        np.save(documents, CORPUS[1])
        np.savetxt(matches, CORPUS[2], "%d", ",", header="query,document", comments="")
        files = ["--documents", documents, "--matches", matches, "--output", maps]
        assert main(["solve", queries, *files, "--side", side]) == 0
    return {role: transformed(maps, role) for role in ("queries", "documents")}


def transformed(maps, role):
    with tempfile.TemporaryDirectory() as scratch:
        np.save(points := f"{scratch}/x.npy", X)
        output = f"{scratch}/z.npy"
        assert main(["transform", str(maps), points, "--as", role, "--output", output]) == 0
        return np.load(output)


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
    plain += [estimators.RetrievalAdapter("both"), estimators.SoftLMNN(n_components=2, refit=True)]
    fitted = [fit(estimator) for estimator in plain]
    for solver in (mr.solvers.ADMM(penalty=2.0), mr.solvers.Cvxpy("clarabel")):
        fitted.append(estimators.LMNN(solver=solver).fit(X, y))
    problem, result = solved["diameter"]
    wide = estimators.SoftLMNN(n_components=2).fit(WIDE_X, WIDE_Y)
    saved = {
        "maps": {side: record_maps(folder, side) for side in ("queries", "both")},
        "wide": (wide, wide.transform(WIDE_X)),
        "restricted": mr.restrict(*solved["diameter-point"]),
        "profile": mr.profile({"diameter": problem}, ["admm", "ipm"]),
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

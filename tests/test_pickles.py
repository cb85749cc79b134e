"""New pickles name only public paths, and hold the stored forms."""

import copy
import inspect
import io
import pickle
import pickletools
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pytest

import marginratio as mr
from marginratio import estimators, problems, solvers
from marginratio.pickles import FORMS
from marginratio.problems import stored
from marginratio.problems.problem import fingerprint
from marginratio.problems.support.psd import scaled_identity
from marginratio.solvers.dual import as_dual
from tests.released.record import CORPUS, EVERY_BUILDER, X, y

PUBLIC = {
    f"{package.__name__} {name}"
    for package in (mr, problems, solvers, estimators)
    for name in package.__all__
}
RELEASED = Path(__file__).parent / "released"
RECORDED = sorted(RELEASED.glob("*/objects.pickle"))
# Stored data holds these kinds and fields, so none may be renamed or dropped without a migration.
FIELDS = {
    "Pairs": "anchor near far offset",
    "Triplets": "anchor near far offset",
    "AllPairs": "y relation similar margin",
    "Impostors": "y targets margin",
    "Matches": "pairs grades n_queries n_documents own_documents",
    "Affine": "values columns starts size offsets",
    "Linear": "root C",
    "Frobenius": "weight prior",
    "LogDet": "weight prior",
    "L1": "weights",
    "GroupLasso": "weight",
    "Hard": "rows equal",
    "Hinge": "rows weights",
    "Largest": "rows weight tail per_anchor",
    "PointSlack": "rows budgets",
    "ListedPointSlack": "rows budgets",
    "Softmax": "rows weights",
    "Smooth": "pairs function expression",
    "BrokenBounds": "first second similar bounds weight",
    "Crowding": "first second count",
    "PairLogistic": "first second signs threshold weights",
    "TripletLogistic": "first second weights",
    "SquaredResiduals": "first second weights apart",
}


def copied(value):
    """Return what a value's pickle gives, and fail if it names a path that is not public."""
    data = pickle.dumps(value, protocol=3)  # Later protocols build the paths on a stack.
    paths = {path for code, path, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert {path for path in paths if path.startswith("marginratio")} <= PUBLIC
    return pickle.loads(data)


@pytest.mark.parametrize("name", EVERY_BUILDER)
def test_a_problem_is_the_same_after_a_pickle(name):
    problem = EVERY_BUILDER[name](X, y)
    metric = np.diag(np.arange(1.0, 1 + problem.X.shape[1])) if "wide" not in name else None
    objective = None if metric is None else problem.objective(metric)
    twin = copied(problem)
    assert fingerprint(twin) == fingerprint(problem)
    assert twin.parameters.keys() == problem.parameters.keys() and not twin.X.flags.writeable
    assert metric is None or twin.objective(metric) == objective


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.parent.name)
def test_all_that_was_recorded_is_pickled_again_under_public_names(path):
    objects = pickle.loads(path.read_bytes())
    twins = copied(objects)
    assert twins["distance"](X[0], X[1]) == objects["distance"](X[0], X[1])
    assert str(twins["comparison"]) == str(objects["comparison"])
    assert (twins["certificate"], twins["diagnostics"]) == (
        objects["certificate"],
        objects["diagnostics"],
    )


def test_what_solves_and_fits_give_names_only_public_paths():
    def run(problem, options):
        raise RuntimeError("No luck")

    failing = SimpleNamespace(name="own", run=run)
    problem = problems.soft_lmnn(X, y, n_neighbors=2, diagonal=True)
    result, comparison = mr.solve(problem), mr.compare(problem, {"own": failing, "auto": "auto"})
    assert copied(comparison).errors == comparison.errors != {}
    assert list(copied(comparison).to_frame().index) == ["own", "auto"]
    assert copied(mr.Interrupted(result)).result.status is mr.Status.OPTIMAL
    assert (copied(as_dual(problem, None, np.eye(3))).reference == np.eye(3)).all()
    copied([solvers.Factored(), solvers.InteriorPoint(), solvers.PublishedADMM()])
    copied([solvers.Options(warm_start=result), mr.TooLargeError("Too large")])
    copied([estimators.LMNN().fit(X, y).get_metric(), estimators.RetrievalAdapter().fit(*CORPUS)])
    source = problems.transfer(X, y)
    bounds = problems.transfer_bounds(source, np.eye(3))
    assert copied(bounds) == bounds


def test_each_term_and_constraint_set_is_a_kind_and_plain_fields():
    def visit(value):
        kind = type(value).__name__
        seen[kind] = set(fields := stored.FORMS[kind].read(value))
        for name, field in fields.items():
            if name == "rows":
                visit(field)
            elif kind != "Smooth" and field is not None:
                assert np.asarray(field).dtype.kind in "biufU", (kind, name)

    seen, objects = {}, pickle.loads((RELEASED / "0.1.0-retrieval/objects.pickle").read_bytes())
    for problem in (objects["restricted"], *(each for each, _ in objects["solved"].values())):
        for term in problem.terms:
            visit(term)
    visit(problems.GroupLasso(1.0))
    assert seen == {kind: set(names.split()) for kind, names in FIELDS.items()}


def test_every_term_of_the_package_has_a_stored_form():
    def descendants(cls):
        return {cls}.union(*map(descendants, cls.__subclasses__()))

    ours = {
        each for each in descendants(problems.Term) if each.__module__.startswith("marginratio")
    }
    made = {each for each in ours if not inspect.isabstract(each) and each.__name__[0] != "_"}
    assert problems.Hinge in made and made <= {form.cls for form in FORMS.values()}


class Named(problems.Frobenius):
    def __init__(self, prior):
        super().__init__(1.0, prior)
        self._set(name="mine")


class OwnPairs(problems.Pairs):
    pass


class OwnProblem(mr.Problem):
    pass


class OwnLearner(estimators.LMNN):
    pass


def test_a_callers_subclasses_keep_their_classes_and_attributes():
    rows = OwnPairs([[0, 1]], similar=False, margin=9.0)
    problem = OwnProblem(X, [Named(np.eye(3)), problems.Hinge(rows)])
    objective, learner = problem.objective(np.eye(3)), OwnLearner().fit(X, y)
    twin, fitted = pickle.loads(pickle.dumps((problem, learner)))
    assert (type(twin), type(twin.terms[1].rows), type(fitted)) == (
        OwnProblem,
        OwnPairs,
        OwnLearner,
    )
    assert "_objective" not in vars(twin) and not twin.terms[0].prior.flags.writeable
    assert twin.terms[0].name == "mine" and twin.objective(np.eye(3)) == objective
    np.testing.assert_array_equal(fitted.transform(X), learner.transform(X))


@pytest.mark.parametrize("make", [Named, lambda prior: problems.LogDet(1.0, prior)])
def test_a_wide_identity_stays_small(make):
    term = make(scaled_identity(2000, 3.0))
    joblib.dump(copy.deepcopy(term), file := io.BytesIO())
    assert file.tell() < 1000 and file.seek(0) == 0
    assert joblib.load(file).prior[7, 7] == 3.0


def test_an_unknown_kind_is_refused_by_name():
    with pytest.raises(ValueError, match="'Future', which needs a newer"):
        mr.restore("Future", {})

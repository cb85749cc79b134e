"""The package as it is installed and imported."""

import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

import marginratio as mr
from marginratio import estimators

ROOT = Path(__file__).parents[1]


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_public_names():
    names = {
        module.__name__: " ".join(module.__all__)
        for module in (mr, mr.problems, mr.solvers, mr.plots, estimators)
    }
    assert names == {
        "marginratio": "AnySolver ConvergenceWarning DataWarning Interrupted Problem Result Status "
        "TooLargeError certify compare feature_shares "
        "plots problems profile restore restrict solve solve_path solvers to_cvxpy to_sdpa",
        "marginratio.problems": "L1 Affine AllPairs ConstraintSet Entries Frobenius GroupLasso "
        "Hard Hinge Impostors Largest Linear LogDet MatrixLoss MatrixTerm "
        "Pairs PointSlack Problem Smooth Softmax Term Triplets diagnostics "
        "from_pairs from_triplets itml lmml lmnn lsml margin_ratio mmc retrieval sdml soft_lmnn "
        "soft_pairs soft_triplets sparse_lmnn transfer transfer_bounds",
        "marginratio.solvers": "ADMM AnySolver Cvxpy Dual Factored InteriorPoint Multipliers "
        "Options PublishedADMM Solver",
        "marginratio.plots": "before_and_after feature_shares gap spectrum summary",
        "marginratio.estimators": "ITML LMML LMNN LSML MMC SDML LipschitzClassifier "
        "LocalMetricClassifier MLIEClassifier MarginRatio MarginRatioCV MetricSelector "
        "MetricTransfer PairMetric RetrievalAdapter SmoothMLIEClassifier SoftLMNN SoftLMNNCV "
        "Supervised TripletMetric",
    }


def test_the_paths_that_an_earlier_manual_gave_still_import():
    from marginratio.problems.maps.entries import Entries
    from marginratio.problems.terms.matrix_loss import MatrixLoss
    from marginratio.problems.terms.matrix_term import MatrixTerm

    public = mr.problems.Entries, mr.problems.MatrixLoss, mr.problems.MatrixTerm
    assert (Entries, MatrixLoss, MatrixTerm) == public


def test_setup_lists_every_sub_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = os.walk(ROOT / "marginratio", followlinks=True)
    found = {
        ".".join(Path(folder).relative_to(ROOT).parts)
        for folder, _, files in folders
        if "__init__.py" in files
    }
    assert set(setup["options"]["packages"].split()) == found


def test_importing_is_light_and_silent():
    heavy = "{'cvxpy', 'sklearn', 'pandas', 'matplotlib', 'dask', 'rich'}"
    assert (
        python(f"import sys, marginratio; print({heavy} & set(sys.modules))", cwd=ROOT) == "set()\n"
    )


def test_solving_with_nowhere_to_cache_and_every_index_checked(tmp_path):
    package = tmp_path / "marginratio"
    shutil.copytree(ROOT / "marginratio", package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the cache folder's place blocks even a user whom permissions do not.
    for marker in package.rglob("__init__.py"):
        (marker.parent / "__pycache__").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_BOUNDSCHECK": "1"}
    code = (
        "import numpy as np, marginratio as mr\n"
        "X, y = np.random.default_rng(0).normal(size=(150, 3)), np.arange(150) % 3\n"
        "built = mr.problems.margin_ratio(X + y[:, None], y), mr.problems.lmnn(X, y)\n"
        "print(mr.__file__, *(mr.solve(problem).status for problem in built))"
    )
    output = python(code, cwd=tmp_path, env=environment)
    assert output == f"{package / '__init__.py'} optimal optimal\n"
    assert not list(tmp_path.rglob("*.nbc"))

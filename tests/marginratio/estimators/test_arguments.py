"""Every estimator states its arguments to `inspect`, `help` and scikit-learn."""

import inspect
import re
from dataclasses import is_dataclass

import pytest
from sklearn.base import clone

from marginratio import estimators
from marginratio.estimators import LMNN


@pytest.mark.parametrize("name", estimators.__all__)
def test_the_docstring_describes_each_argument_once(name):
    kind = getattr(estimators, name)
    section = inspect.getdoc(kind).split("Parameters\n----------\n")[1].split("\n\n")[0]
    described = ", ".join(re.findall(r"^\w+(?:, \w+)*", section, re.MULTILINE)).split(", ")
    assert sorted(described) == sorted(inspect.signature(kind).parameters)
    assert not is_dataclass(kind)


def test_a_subclass_keeps_its_own_arguments():
    class Rough(LMNN):
        def __init__(self, k=2):
            super().__init__(n_neighbors=k, tol=0.1)
            self.k = k

    rough = clone(Rough(4))
    assert (rough.get_params(), rough.n_neighbors, rough.tol) == ({"k": 4}, 4, 0.1)


def test_an_unknown_argument_is_refused_by_name():
    with pytest.raises(TypeError, match=r"LMNN.*'tolerance'"):
        LMNN(tolerance=0.1)

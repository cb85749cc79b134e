"""0-d arrays are numbers, and tensors are arrays."""

import numpy as np
import pytest
from sklearn.base import clone

import marginratio as mr
from marginratio import estimators, problems
from tests.released.record import X, fit, output, y

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


class Tensor:
    """What matters here of PyTorch's tensor, whose `__array__` takes no `copy`."""

    def __init__(self, values, dtype="torch.float64", requires_grad=True):
        self.values, self.dtype, self.requires_grad = np.asarray(values), dtype, requires_grad
        self.shape, self.item = self.values.shape, self.values.item

    def __float__(self):
        return float(self.item())

    def __int__(self):
        return int(self.item())

    def detach(self):
        return Tensor(self.values, self.dtype, False)

    def __array__(self, dtype=None):
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return self.values


@pytest.mark.parametrize("wrap", [np.array, Tensor])
def test_builders_and_solvers_take_0d_numbers(wrap):
    def solved(wrap):
        problem = problems.lmnn(X, y, n_neighbors=wrap(2), loss_weight=wrap(0.5))
        solver = mr.solvers.ADMM(penalty=wrap(2.0), relaxation=wrap(1.5), acceleration=wrap(5))
        result = mr.solve(problem, solver, tol=wrap(1e-3), max_iter=wrap(900), n_jobs=wrap(1))
        return result.objective, repr(problem.parameters)

    assert solved(wrap) == solved(lambda number: number)
    with pytest.raises(TypeError, match="must be a whole number"):
        problems.lmnn(X, y, n_neighbors=wrap(2.5))
    with pytest.raises(TypeError, match="must be a number"):
        problems.Frobenius(wrap([1.0, 2.0]))


@pytest.mark.parametrize(
    "model",
    [
        estimators.SoftLMNN(lam=1.0, n_components=2),
        estimators.MarginRatioCV(cv=2),
        estimators.RetrievalAdapter("both", lam=1.0, beta=2.0, n_components=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators_take_0d_numbers(model):
    numbers = {k: np.array(v) for k, v in model.get_params().items() if type(v) in (int, float)}
    np.testing.assert_array_equal(
        output(fit(clone(model).set_params(**numbers))), output(fit(model))
    )


def test_a_smooth_function_may_return_tensors():
    def objective(wrap):
        term = problems.Smooth([[0, 1]], lambda d: (wrap(d @ d), wrap(2 * d)))
        return mr.Problem(X, [term]).objective(np.eye(3))

    assert objective(Tensor) == pytest.approx(np.square(X[0] - X[1]).sum() ** 2)
    with pytest.raises(ValueError, match="bfloat16"):
        objective(lambda values: Tensor(values, "torch.bfloat16"))


def test_bfloat16_is_named():
    with pytest.raises(ValueError, match=r"X .*bfloat16, so convert it"):
        problems.lmnn(Tensor(X, "torch.bfloat16"), y)

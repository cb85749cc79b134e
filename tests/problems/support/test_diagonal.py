"""A matrix that is held as a vector behaves as the array that it stands for."""

import numpy as np
import pytest

from marginratio.problems.support.diagonal import Diagonal, dense, inner, inverse, norm
from marginratio.problems.support.psd import is_scaled_identity, multiple_of, scaled_identity

rng = np.random.default_rng(0)
DENSE, VECTOR = rng.normal(size=(5, 5)), rng.normal(size=5)
TALL = Diagonal(np.array([2.0, -1.0, 0.0, 5.0]), np.array([3, 0, 3, 4]), 5)
TURNED = Diagonal(np.arange(1.0, 6.0), np.array([1, 0, 4, 2, 3]), 5)
SQUARE = Diagonal(np.array([1.0, 0.0, 3.0, 4.0, 0.5]))

STAYING_THIN = [
    lambda A, B, D: A.T,
    lambda A, B, D: B @ D @ A,
    lambda A, B, D: A @ A.T - 2 * D + 0.0,
    lambda A, B, D: 0.0 - abs(A) ** 0.5 / VECTOR[:4],
    lambda A, B, D: B * DENSE * VECTOR[:, None],
    lambda A, B, D: np.float64(3) * B * D,
    lambda A, B, D: A[:, [3, 0]],
    lambda A, B, D: B[:3, :3],
    lambda A, B, D: A[:, :0] @ A[:, :0].T,
    lambda A, B, D: inverse(B),
]
LEAVING_THE_FORM = [
    lambda A, B, D: DENSE @ A,
    lambda A, B, D: A.T @ DENSE,
    lambda A, B, D: A.T @ VECTOR + VECTOR @ A,
    lambda A, B, D: DENSE @ A[:, :0],
    lambda A, B, D: B + D,
    lambda A, B, D: DENSE - D + (B + 1),
    lambda A, B, D: [A.sum(axis=1), A.any(axis=1), B.diagonal(), D.sum(axis=0)],
    lambda A, B, D: [inner(B, DENSE), inner(B, D), D.trace(), norm(A)],
]


@pytest.mark.parametrize("operation", STAYING_THIN + LEAVING_THE_FORM)
def test_operations_agree_with_arrays(operation):
    found = operation(TALL, TURNED, SQUARE)
    expected = operation(*map(dense, (TALL, TURNED, SQUARE)))
    assert isinstance(found, Diagonal) == (operation in STAYING_THIN)
    np.testing.assert_allclose(dense(found), expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize("function", [np.asarray, np.square, np.linalg.inv])
def test_numpy_never_takes_it_for_an_array(function):
    with pytest.raises(TypeError):
        function(SQUARE)


def test_a_scaled_identity_is_told_from_other_windows():
    np.testing.assert_array_equal(multiple_of(scaled_identity(4), 2.5), 2.5 * np.eye(4))
    assert is_scaled_identity(multiple_of(scaled_identity(4), 2.5))
    banded = np.lib.stride_tricks.sliding_window_view(np.array([0.0, 3, 1, 3, 0]), 3)[::-1]
    assert not any(map(is_scaled_identity, (banded, scaled_identity(3, -1.0), np.eye(3))))

"""A matrix that is held as a vector behaves as the array that it stands for."""

import numpy as np
import pytest

from marginratio.problems.support.axes import Axes
from marginratio.problems.support.psd import is_scaled_identity, multiple_of, scaled_identity

rng = np.random.default_rng(0)
DENSE, VECTOR = rng.normal(size=(5, 5)), rng.normal(size=5)
TALL = Axes(np.array([3, 0, 3, 4]), np.array([2.0, -1.0, 0.0, 5.0]), 5)
TURNED = Axes(np.array([1, 0, 4, 2, 3]), np.arange(1.0, 6.0), 5)
DIAGONAL = Axes(np.arange(5), np.array([1.0, 0.0, 3.0, 4.0, 0.5]), 5)

STAYING_THIN = [
    lambda A, B, D: A.T,
    lambda A, B, D: B @ D @ A,
    lambda A, B, D: A @ A.T - 2 * D + 0.0,
    lambda A, B, D: 0.0 - np.sqrt(np.abs(A)) / VECTOR[:4],
    lambda A, B, D: B * DENSE * VECTOR[:, None],
    lambda A, B, D: B * D,
    lambda A, B, D: A[:, [3, 0]],
    lambda A, B, D: B[:3, :3],
    lambda A, B, D: A[:, :0] @ A[:, :0].T,
    lambda A, B, D: np.linalg.inv(B),
    lambda A, B, D: np.dot(3.0, A),
]
LEAVING_THE_FORM = [
    lambda A, B, D: DENSE @ A,
    lambda A, B, D: A.T @ DENSE,
    lambda A, B, D: A.T @ VECTOR + VECTOR @ A,
    lambda A, B, D: DENSE @ A[:, :0],
    lambda A, B, D: B + D,
    lambda A, B, D: DENSE - D + (B + 1),
    lambda A, B, D: np.hstack([A, B]),
    lambda A, B, D: np.cos(A),
    lambda A, B, D: [A[3], A[1:, 0], B[[0, 1, 4, 4], [1, 1, 2, 0]]],
    lambda A, B, D: [A.sum(axis=1), A.any(axis=1), np.diag(B), D.sum(axis=0)],
    lambda A, B, D: [np.vdot(B, DENSE), np.vdot(B, D), np.trace(D), np.linalg.norm(A)],
]


@pytest.mark.parametrize("operation", STAYING_THIN + LEAVING_THE_FORM)
def test_operations_agree_with_arrays(operation):
    found = operation(TALL, TURNED, DIAGONAL)
    expected = operation(*map(np.asarray, (TALL, TURNED, DIAGONAL)))
    assert isinstance(found, Axes) == (operation in STAYING_THIN)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-14, strict=True)


def test_adding_in_place_changes_an_array_and_never_axes():
    array, axes = DENSE.copy(), DIAGONAL
    array += DIAGONAL
    axes += DIAGONAL
    np.testing.assert_array_equal(array, DENSE + np.diag([1, 0, 3, 4, 0.5]))
    np.testing.assert_array_equal(
        [np.diag(axes), np.diag(DIAGONAL)], np.outer([2, 1], [1, 0, 3, 4, 0.5])
    )


def test_a_scaled_identity_is_told_from_other_windows():
    np.testing.assert_array_equal(multiple_of(scaled_identity(4), 2.5), 2.5 * np.eye(4))
    assert is_scaled_identity(multiple_of(scaled_identity(4), 2.5))
    banded = np.lib.stride_tricks.sliding_window_view(np.array([0.0, 3, 1, 3, 0]), 3)[::-1]
    assert not any(map(is_scaled_identity, (banded, scaled_identity(3, -1.0), np.eye(3))))

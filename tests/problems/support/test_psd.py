"""Factors of positive semidefinite matrices."""

import numpy as np
import pytest

from marginratio.problems.support.psd import factor_eigenpairs


@pytest.mark.parametrize("rank", [0, 1, 9, 50])
def test_a_factor_gives_all_eigenpairs_in_rising_order(rank):
    factor = np.random.default_rng(0).normal(size=(70, rank))
    factor[:, -1:] = factor[:, :1]
    values, axes = factor_eigenpairs(factor, False)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(factor @ factor.T), atol=1e-11)
    np.testing.assert_allclose(axes.T @ axes, np.eye(70), atol=1e-13)
    np.testing.assert_allclose(axes * values @ axes.T, factor @ factor.T, atol=1e-11)

"""What the pictures show."""

import dataclasses
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import marginratio as mr
from marginratio.estimators import LMML

Figure = pytest.importorskip("matplotlib.figure").Figure

Y = np.repeat([0, 1], 10)
X = np.random.default_rng(0).normal(size=(20, 2)) + 2 * Y[:, None]


@pytest.fixture(scope="module")
def result():
    return mr.solve(mr.problems.margin_ratio(X, Y))


def with_components(result, components):
    components = np.array(components, float)
    rank = int(components.any(axis=1).sum())
    return dataclasses.replace(
        result, components=components, metric=components.T @ components, rank=rank
    )


def points(ax):
    return np.vstack([line.get_xydata() for line in ax.lines])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_gap_plot_is_the_history(result):
    ax = mr.plots.gap({"_mine": result, "$x^$": result}, ax=Figure().subplots())
    assert legend(ax) == ["_mine", "$x^$"]
    history = result.history
    assert_allclose(ax.lines[0].get_xydata(), np.c_[history["time"], history["gap"]], atol=1e-12)
    ax.figure.savefig(io.BytesIO())


def test_the_spectrum_is_the_positive_eigenvalues(result):
    three = with_components(result, [[0, 1, 0], [3, 0, 4], [0, 0, 0]])
    assert_allclose(points(mr.plots.spectrum(three, ax=Figure().subplots())), [[1, 25], [2, 1]])


def test_distances_in_the_pictures_are_those_before_and_after(result):
    scaled = dataclasses.replace(
        with_components(result, [[2, 1], [0, 1]]), mean=np.ones(2), scale=np.array([2.0, 5.0])
    )
    names = np.where(Y, "_b", "$a^$")
    before, after = mr.plots.before_and_after(scaled, X, names, axes=Figure().subplots(1, 2))
    Z = (X - 1) / [2, 5]
    assert_allclose(pdist(points(before)), pdist(Z))
    assert_allclose(pdist(points(after)), pdist(Z, "mahalanobis", VI=[[4, 2], [2, 2]]))
    assert legend(after) == ["$a^$", "_b"]
    after.figure.savefig(io.BytesIO())


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_feature_a_zero_metric_and_no_history_still_draw(result):
    empty = dataclasses.replace(with_components(result, [[0]]), history=result.history[:0])
    figure = mr.plots.summary(empty, X[:, :1], figure=Figure())
    figure.savefig(io.BytesIO())
    before, after, _, spectrum = figure.axes
    assert [len(points(ax)) for ax in (before, after, spectrum)] == [20, 20, 0]


def test_other_data_is_refused(result):
    with pytest.raises(ValueError, match="X has 1 features, and the metric has 2"):
        mr.plots.before_and_after(result, X[:, :1])


def test_heavy_libraries_load_only_on_use():
    heavy = "{'matplotlib', 'pandas', 'sklearn', 'cvxpy'}"
    code = f"import sys, marginratio.plots, marginratio.cli; print({heavy} & set(sys.modules))"
    root = Path(mr.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "set()\n"


def test_an_estimator_is_drawn_by_its_components_and_a_frame_by_its_names():
    frame = pd.DataFrame(X, columns=["a", "b"])
    fitted = LMML(n_components=1).fit(frame, Y)
    _, after, _, spectrum = mr.plots.summary(fitted, frame[["b", "a"]], figure=Figure()).axes
    gap = mr.plots.gap(fitted, ax=Figure().subplots())
    assert_allclose(pdist(points(after)), pdist(fitted.transform(frame)))
    assert len(points(gap)) == len(fitted.result_.history)
    assert_allclose(points(spectrum), [[1, np.square(fitted.components_).sum()]])


def test_the_shares_are_named_bars_with_one_for_the_rest(result):
    frame = pd.DataFrame(np.outer(2 * Y, [1, 3, 1, 2]), columns=["a", "$b^$", "c", "_d"])
    identity = with_components(result, np.eye(4))
    ax = mr.plots.feature_shares(identity, frame, top=2, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$b^$", "_d", "the other 2"]
    assert_allclose([bar.get_width() for bar in ax.patches], np.array([9, 4, 2]) / 0.15)
    assert "MetricSelector" in ax.get_title()
    ax.figure.savefig(io.BytesIO())


def test_many_classes_are_drawn_by_the_distances_to_the_nearest_neighbours(result):
    # Class k is (k, 0) and (k, 3). The metric shrinks a from 3 to 1/4, and b stays 1.
    grid = np.array([(k, height) for k in range(11) for height in (0, 3)] + [(99, 0)], float)
    flat = with_components(result, [[1, 0], [0, 1 / 12]])
    each, means, *_ = mr.plots.summary(flat, grid, grid[:, 0], figure=Figure()).axes
    assert [text.split()[1] for text in legend(each)] == ["0.0%", "100.0%"]
    assert_allclose(means.lines[0].get_xydata(), [[3 / 4, 1 / 5]] * 11)
    assert means.get_title() == "Tighter in 11 of 11 classes"
    each.figure.savefig(io.BytesIO())


def test_one_round_is_drawn_by_the_time_of_each_phase(result):
    timings = {"compile": 9.0, "scan": 2.0, "solve": 3.0, "total": 5.0}
    for rounds, bars, lines in ((1, [2, 3], 0), (2, [], 1)):
        solved = dataclasses.replace(result, history=result.history[[0] * rounds], timings=timings)
        ax = mr.plots.summary(solved, X, Y, figure=Figure()).axes[2]
        assert ([bar.get_width() for bar in ax.patches], len(ax.lines)) == (bars, lines)

"""Pictures of a learned metric. They need the extra `plot`, and import matplotlib when called.

Each takes a `Result`, a fitted convex estimator, or a fitted pipeline that holds one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import learned
from .problems.support import checks
from .problems.support.arrays import Floats, Ints
from .solvers.reports.comparison import literal_legend, new_figure, plot_gaps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .learned import Model

__all__ = ["before_and_after", "feature_shares", "gap", "spectrum", "summary"]

SUMMARY_INCHES = (10.0, 8.0)
_COLOURS = 10
_MARKERS = "os^Dv"
_LONGEST_LEGEND = 30
_LONGEST_LABEL = 24
_SHARES_NOTE = "The metric's shares, which do not show which features\nmatter: MetricSelector does"
_MOST_PROBES = 5000  # Enough for a histogram, and each costs a pass over the points.
_CELLS_PER_BATCH = 2**22
_RELATIVE_DISTANCE = "a / (a + b), for distances a to its class and b to another"


def gap(results: "Model | Mapping[str, Model]", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the certified gap against time, with a marker for each round.

    Parameters
    ----------
    results : Result or fitted estimator, or a mapping of label to those such as `compare` returns
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(results, Mapping):
        return plot_gaps({name: learned.result_of(each) for name, each in results.items()}, ax)
    result = learned.result_of(results)
    return plot_gaps({result.solver: result}, ax)


def spectrum(result: "Model", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the metric's positive eigenvalues, largest first, on a logarithmic axis.

    Parameters
    ----------
    result : Result or fitted estimator
        An estimator's metric is that of its `components_`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    components = learned.components_of(result)
    rank, p = components.shape
    ax = ax or new_figure().subplots()
    # L's singular values keep the small eigenvalues that rounding would bury in M.
    values = np.linalg.svd(components, compute_uv=False) ** 2
    ax.plot(np.arange(1, len(values) + 1), values, "o-", markersize=4)
    ax.set(xlabel="index", ylabel="eigenvalue", yscale="log", xlim=(0.5, p + 0.5))
    ax.set_title(f"Spectrum: rank {rank} of {p}")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.3)
    return ax


def feature_shares(
    model: "Model", X: ArrayLike, *, top: int = 20, ax: "Axes | None" = None
) -> "Axes":
    """Draw `marginratio.feature_shares` as bars, largest first.

    The shares describe the metric, and do not show which features matter: `MetricSelector` does.

    Parameters
    ----------
    model : Result or fitted estimator
    X : array_like, shape (n, p)
    top : int, default 20
        Draw this many features: those whose shares are farthest from 0. One bar sums the rest.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    shares, top = learned.feature_shares(model, X), checks.as_count(top, "top")
    drawn = shares.abs().rank(method="first", ascending=False).to_numpy() <= top
    names = [_shortened(str(name)) for name in shares.index[drawn]]
    values, colours = list(shares[drawn]), ["C0"] * len(names)
    if not drawn.all():
        names.append(f"the other {np.count_nonzero(~drawn):,}")
        values.append(shares[~drawn].sum())
        colours.append("0.6")
    ax = ax or new_figure(figsize=(6.4, 1.6 + 0.25 * len(names))).subplots()
    ax.barh(range(len(names)), 100 * np.array(values), color=colours)
    ax.set_yticks(range(len(names)), names, parse_math=False, usetex=False)
    ax.set(xlabel="share of the squared distances (%)", ylim=(len(names) - 0.4, -0.6))
    ax.set_title(_SHARES_NOTE, fontsize="medium")
    ax.grid(axis="x", alpha=0.3)
    return ax


def before_and_after(
    result: "Model",
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    axes: "Sequence[Axes] | None" = None,
) -> tuple["Axes", "Axes"]:
    """Draw the rows on their first two principal axes, by Euclidean distance and by the metric.

    Parameters
    ----------
    result : Result or fitted estimator
    X : array_like, shape (n, p)
        A frame's columns are matched by name. A result's `scale`, or a pipeline's earlier
        steps, are applied to X for both pictures.
    y : array_like of shape (n,), optional
        Class labels, which set the colours.
    axes : two matplotlib.axes.Axes, optional

    Returns
    -------
    before, after : matplotlib.axes.Axes
    """
    X, components, _ = learned.view(result, X)
    classes, codes = _classes(y, len(X))

    before, after = new_figure(figsize=(10, 4.5)).subplots(1, 2) if axes is None else axes
    _scatter(before, X, codes, "Before: Euclidean distance")
    _scatter(after, X @ components.T, codes, "After: the learned metric")
    if y is not None and len(classes) <= _LONGEST_LEGEND:
        literal_legend(
            after,
            after.lines[-len(classes) :],
            [_shortened(str(name)) for name in classes],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + len(classes) // 16,
            frameon=False,
            markerscale=1.5,
        )
    return before, after


def summary(
    result: "Model", X: ArrayLike, y: ArrayLike | None = None, *, figure: "Figure | None" = None
) -> "Figure":
    """Draw what the metric does to the points, the solve's `gap` and the `spectrum`.

    Up to 10 classes are drawn by `before_and_after`. More would overlap in a plane, so they are
    drawn by how near each point's nearest neighbour of its class is. A solve of one round has no
    curve of gaps, and is drawn by the time of each phase.

    Parameters
    ----------
    result : Result or fitted estimator
    X : array_like, shape (n, p)
    y : array_like of shape (n,), optional
    figure : matplotlib.figure.Figure, optional
        An empty figure to draw in.

    Returns
    -------
    matplotlib.figure.Figure
    """
    solved = learned.result_of(result)
    figure = figure or new_figure(figsize=SUMMARY_INCHES)
    top, bottom = figure.subplots(2, 2)
    points, components, _ = learned.view(result, X)
    classes, codes = _classes(y, len(points))
    if _COLOURS < len(classes) < len(points):
        _neighbours(top[0], top[1], points, components, codes)
    else:
        before_and_after(result, X, y, axes=top)
    draw_solve(bottom[0], solved, solved.solver)
    spectrum(result, ax=bottom[1])
    return figure


def _classes(y: ArrayLike | None, n: int) -> tuple[np.ndarray, Ints]:
    return checks.as_labels(np.zeros(n) if y is None else y, n, min_classes=1)


def draw_solve(ax: "Axes", result: Any, label: str) -> None:
    """Draw the gaps of a solve or, if it had one round, the time of each phase."""
    if len(result.history) > 1:
        plot_gaps({label: result}, ax)
    else:
        phases = {k: time for k, time in result.timings.items() if k not in ("compile", "total")}
        ax.bar_label(ax.barh(list(phases), list(phases.values())), fmt="{:.2g}", padding=3)
        ax.set_xlabel("seconds")
        ax.margins(x=0.15)
        ax.invert_yaxis()
    ax.set_title(f"Gap: {result.gap:.1e}, {result.status}, {result.iterations:,} iterations")


def _neighbours(left: "Axes", right: "Axes", X: Floats, components: Floats, codes: Ints) -> None:
    """Draw each point's relative distance to its class, and each class's mean of them."""
    paired = np.flatnonzero(np.bincount(codes)[codes] > 1)
    probes = np.random.default_rng(0).permutation(paired)[:_MOST_PROBES]
    before, after = (_relative_distances(each, codes, probes) for each in (X, X @ components.T))
    for name, values, colour in (("Euclidean", before, "0.4"), ("learned", after, "C0")):
        label = f"{name}: {np.mean(values < 0.5):.1%} nearest to their class"
        left.hist(values, 40, range=(0, 1), color=colour, alpha=0.55, label=label)
    left.axvline(0.5, color="0.2", linewidth=1)
    left.set(xlabel=_RELATIVE_DISTANCE, ylabel="points", xlim=(0, 1))
    left.set_title("Each training point's nearest neighbours")
    left.margins(y=0.25)
    left.legend(loc="upper left", framealpha=1)

    classes = np.unique(codes[probes], return_inverse=True)[1]
    old, new = (np.bincount(classes, values) / np.bincount(classes) for values in (before, after))
    right.plot(old, new, "o", markersize=4, markeredgewidth=0, alpha=0.7)
    right.axline((old.mean(), old.mean()), slope=1, color="0.2", linewidth=1)
    right.set(xlabel="the class's mean a / (a + b), Euclidean", ylabel="the same, learned")
    right.set_title(f"Tighter in {np.count_nonzero(new < old):,} of {len(old):,} classes")
    right.grid(alpha=0.3)


def _relative_distances(points: Floats, codes: Ints, probes: Ints) -> Floats:
    """Return a / (a + b) for each probe's distances a to its class and b to any other."""
    points = points - np.median(points, axis=0)
    lengths, nearest = np.square(points).sum(axis=1), []
    for part in np.array_split(probes, math.ceil(len(probes) * len(points) / _CELLS_PER_BATCH)):
        squares = lengths[part, None] + lengths - 2 * points[part] @ points.T
        squares[np.arange(len(part)), part] = np.inf
        same = codes[part, None] == codes
        nearest.append([squares.min(axis=1, where=w, initial=np.inf) for w in (same, ~same)])
    own, other = np.sqrt(np.maximum(np.concatenate(nearest, axis=1), 0))
    return np.divide(own, own + other, out=np.full(len(own), 0.5), where=own + other > 0)


def _scatter(ax: "Axes", points: Floats, codes: Ints, title: str) -> None:
    plane, shares = _principal_plane(points)
    crowded = len(points) > 2000
    for code in range(codes.max() + 1):
        ax.plot(
            *plane[codes == code].T,
            linestyle="",
            marker=_MARKERS[(code + code // _COLOURS) % len(_MARKERS)],
            color=f"C{code % _COLOURS}",
            markersize=2 if crowded else 4,
            markeredgewidth=0,
            alpha=0.7,
            rasterized=crowded,
        )
    xlabel, ylabel = (
        f"axis {k} ({share:.0%} of the variance)" for k, share in enumerate(shares, 1)
    )
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    # Equal units on both axes, or the picture would show another metric.
    ax.set_aspect("equal", adjustable="datalim")


def _principal_plane(points: Floats) -> tuple[Floats, Floats]:
    """Return the (n, 2) principal coordinates, and each one's share of the variance."""
    # A line or a single point gets a plane too.
    centred = np.pad(points - points.mean(axis=0), [(0, 0), (0, 2)])
    plane = centred @ np.linalg.eigh(centred.T @ centred)[1][:, [-1, -2]]
    # Fixed signs keep the two pictures from mirroring each other.
    plane *= np.where(plane[0] > 0, -1, 1)
    return plane, np.square(plane).sum(axis=0) / (np.square(centred).sum() or 1.0)


def _shortened(label: str) -> str:
    shown = "".join(character if character.isprintable() else " " for character in label)
    return shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 3] + "..."

"""Who is compared with whom in a softmax loss: anchors, their targets, and the candidates."""

from dataclasses import dataclass, replace

import numpy as np

from ...rows import ClassOrder, Impostors
from ...rows.matches import Matches
from ...support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Layout:
    """The rows and columns of the table of distances that a scan passes over.

    An anchor's impostors are the candidates, less its targets and the run of its own class.
    Every anchor has an impostor, and a target of positive weight.
    """

    anchors: Ints  # (a,) rows of X
    candidates: Ints  # (c,) rows of X, one for each column
    class_start: Ints  # (a,) columns
    class_stop: Ints
    starts: Ints  # (a + 1,): anchor i owns the targets from starts[i] to starts[i + 1].
    targets: Ints  # (m,) columns
    weights: Floats  # (m,): of each target's loss
    impostor_counts: Ints  # (a,)
    margin: float
    classes: ClassOrder | None = None  # If the candidates are all of the points, by class

    @classmethod
    def of(cls, rows: Impostors | Matches, weights: Floats | None = None) -> "Layout":
        """Lay out a set. `weights` has one for each row of X, and multiplies its loss."""
        whole = cls.whole(rows)
        factors = np.ones(len(whole.anchors)) if weights is None else weights[whole.anchors]
        return whole.reweighted(factors * (whole.impostor_counts > 0) * (whole.target_counts > 0))

    @staticmethod
    def whole(rows: Impostors | Matches) -> "Layout":
        """Lay out a set, and keep even the anchors that lack a target or an impostor."""
        return _of_classes(rows) if isinstance(rows, Impostors) else _of_matches(rows)

    @property
    def target_counts(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """The (m,) place among the anchors of each target's owner."""
        return np.repeat(np.arange(len(self.anchors)), self.target_counts)

    def totals(self, values: Floats) -> Floats:
        """Add up (m,) values of the targets for each anchor."""
        return np.add.reduceat(values, self.starts[:-1])

    def reweighted(self, factors: Floats) -> "Layout":
        """Multiply each anchor's loss by its factor, and leave out those with 0."""
        weighted = replace(self, weights=self.weights * factors[self.owners])
        return weighted.of_anchors(np.flatnonzero(factors > 0))

    def reordered(self, candidates: Ints) -> "Layout":
        """Put the points in another order, in which each class keeps its run of columns."""
        column = np.argsort(candidates)
        moved = replace(self, candidates=candidates, targets=column[self.candidates[self.targets]])
        return moved.of_anchors(np.argsort(column[self.anchors]))

    def of_anchors(self, places: Ints) -> "Layout":
        """Keep the anchors at these places, in this order."""
        counts = self.target_counts[places]
        starts = _starts(counts)
        slots = (self.starts[places] - starts[:-1]).repeat(counts) + np.arange(starts[-1])
        return replace(
            self,
            anchors=self.anchors[places],
            class_start=self.class_start[places],
            class_stop=self.class_stop[places],
            starts=starts,
            targets=self.targets[slots],
            weights=self.weights[slots],
            impostor_counts=self.impostor_counts[places],
        )


def _of_classes(rows: Impostors) -> Layout:
    classes = rows._classes
    targets = rows.targets[classes.order]
    counts = (targets >= 0).sum(axis=1)
    return Layout(
        classes.order,
        classes.order,
        classes.class_start,
        classes.class_stop,
        _starts(counts),
        classes.position[targets[targets >= 0]],
        1 / counts.repeat(counts),
        len(targets) - (classes.class_stop - classes.class_start),
        rows.margin,
        classes,
    )


def _of_matches(rows: Matches) -> Layout:
    # A query's own document is left out as a class of one would be.
    return Layout(
        np.arange(rows.n_queries),
        rows.n_queries + np.arange(rows.n_documents),
        np.maximum(rows.own, 0),
        rows.own + 1,
        _starts(rows.counts),
        rows.pairs[:, 1],
        rows.shares,
        rows.impostor_counts,
        0.0,
    )


def _starts(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)])

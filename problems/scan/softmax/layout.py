"""Who is compared with whom in a softmax loss: anchors, their targets, and the candidates."""

from dataclasses import dataclass

import numpy as np

from ...rows import Impostors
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
        kept, owners = factors > 0, self.owners
        return Layout(
            self.anchors[kept],
            self.candidates,
            self.class_start[kept],
            self.class_stop[kept],
            _starts(self.target_counts[kept]),
            self.targets[kept[owners]],
            (self.weights * factors[owners])[kept[owners]],
            self.impostor_counts[kept],
            self.margin,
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
    )


def _of_matches(rows: Matches) -> Layout:
    no_class = np.zeros(rows.n_queries, np.int64)
    return Layout(
        np.arange(rows.n_queries),
        rows.n_queries + np.arange(rows.n_documents),
        no_class,
        no_class,
        _starts(rows.counts),
        rows.pairs[:, 1],
        rows.shares,
        rows.n_documents - rows.counts,
        0.0,
    )


def _starts(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)])

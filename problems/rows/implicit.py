"""Pairs and triplets that class labels define, which are never written out."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.diagonal import column_products
from .distance_set import DistanceSet, Repeats, Twins
from .distances import difference_root
from .listed import ConstraintSum, Listed

Relation = Literal["between", "within", "all"]


@dataclass(frozen=True)
class ClassOrder:
    """The points sorted by class. Implicit constraints are numbered by these positions."""

    order: Ints  # position -> row of X
    position: Ints  # row of X -> position
    class_start: Ints  # by position
    class_stop: Ints

    @classmethod
    def of(cls, labels: Ints) -> "ClassOrder":
        order = np.argsort(labels, kind="stable")
        sizes = np.bincount(labels)
        stops = np.cumsum(sizes)
        return cls(order, np.argsort(order), np.repeat(stops - sizes, sizes), stops.repeat(sizes))


class ImplicitSet(DistanceSet):
    """A set that labels define. Each point owns a run of consecutive constraint numbers."""

    implicit = True
    labels: Ints
    margin: float
    _classes: ClassOrder
    _first: Ints  # Position i pairs with first[i] <= j < stop[i]
    _stop: Ints
    _starts: Ints  # (n + 1,), by position

    def __init__(self, y: Any, margin: float, relation: Relation):
        labels = checks.as_labels(y, min_classes=1)[1]
        margin = checks.as_number(margin, "margin")
        self._set(labels=labels, margin=margin, _classes=ClassOrder.of(labels))
        first, stop = _partner_range(self._classes, relation)
        self._set(_first=first, _stop=stop)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _number(self, counts: Ints) -> None:
        self._set(_starts=np.concatenate([[0], np.cumsum(counts)]))

    def _locate(self, indices: Ints) -> tuple[Ints, Ints]:
        """Return the position that owns each constraint, and the constraint's place in that run."""
        owner = self._starts.searchsorted(indices, side="right") - 1
        return owner, indices - self._starts[owner]

    def check(self, n: int) -> None:
        if len(self.labels) != n:
            raise ValueError(f"X and y differ in length: {n} rows and {len(self.labels)} labels.")


class AllPairs(ImplicitSet):
    """Every unordered pair between classes, within classes, or of any kind, never written out.

    Parameters
    ----------
    y : array_like, shape (n,)
        Class labels.
    relation : {"between", "within", "all"}
    similar : bool
        The residual is rho - margin if true, and margin - rho if not.
    margin : float
        In squared distance.
    """

    relation: Relation
    similar: bool

    def __init__(self, y: ArrayLike, relation: Relation, *, similar: bool, margin: float):
        checks.check_choice(relation, "relation", ("between", "within", "all"))
        super().__init__(y, margin, relation)
        self._set(relation=relation, similar=checks.as_flag(similar, "similar"))
        self._number(self._stop - self._first)

    def take(self, indices: Ints) -> Listed:
        owner, place = self._locate(indices)
        anchor, partner = (self._classes.order[k] for k in (owner, self._first[owner] + place))
        if self.similar:
            return Listed(anchor, partner, anchor.copy(), np.full(len(anchor), -self.margin))
        return Listed(anchor, anchor.copy(), partner, np.full(len(anchor), self.margin))

    def identity(self) -> tuple[str, Ints]:
        return self.relation, self.labels

    def largest_kink(self, Z: Floats) -> float:
        return 0.0 if self.similar else self.margin

    def near_root(self, X: Floats, weights: Floats) -> tuple[Floats, float]:
        if not self.similar:
            return X[:0], 0.0
        return np.sqrt(weights) * self._scatter(X), float(weights) * len(self)

    def pull_sum(self, X: Floats, weights: Floats, diagonal: bool) -> ConstraintSum | None:
        root, mass = self.near_root(X, weights)
        pull = column_products(root, root, diagonal)
        return ConstraintSum(pull, 0 * pull, -mass * self.margin, 0.0, mass) if mass else None

    def repeats(self, X: Floats, most: int) -> Repeats | None:
        if (twins := Twins.of(X, self.labels, np.sqrt(2 * most))) is None:
            return None
        a, b = np.triu_indices(len(twins.sizes))
        first, second, sizes = twins.first[a], twins.last[b], twins.sizes
        counts = np.where(a == b, sizes[a] * (sizes[a] - 1) // 2, sizes[a] * sizes[b])
        if self.relation != "all":
            counts *= (self.labels[first] == self.labels[second]) == (self.relation == "within")
        return Repeats.of(self._index_of(first, second)[counts > 0], counts[counts > 0])

    def spanning_pairs(self) -> Ints:
        """Return the numbers of at most 2 n pairs, of whose differences all others are sums."""
        anchors = np.flatnonzero(self._stop > self._first)
        # Each point's last partner joins it to its class, or to the last class.
        return np.union1d(self._starts[anchors + 1] - 1, np.arange(self._starts[1]))

    def _index_of(self, first: Ints, second: Ints) -> Ints:
        i, j = self._classes.position[first], self._classes.position[second]
        owner = np.minimum(i, j)
        return self._starts[owner] + np.maximum(i, j) - self._first[owner]

    def _scatter(self, X: Floats) -> Floats:
        """Return R such that R'R is the sum of (x_i - x_j)(x_i - x_j)' over the pairs."""
        labels = self.labels if self.relation != "all" else np.zeros_like(self.labels)
        sizes = np.bincount(labels)
        # Measured from a member of the class, a feature that is constant in it is exactly 0.
        member = X[np.unique(labels, return_index=True)[1]]
        inside = X - member[labels]
        means = np.zeros(member.shape)
        np.add.at(means, labels, inside / sizes[labels, None])
        inside -= means[labels]
        if self.relation == "between":
            means += member
            means -= sizes @ means / len(X)
            inside *= np.sqrt(len(X) - sizes)[labels, None]
            return np.vstack([inside, np.sqrt(len(X) * sizes)[:, None] * means])
        return np.sqrt(sizes)[labels, None] * inside


def _partner_range(classes: ClassOrder, relation: Relation) -> tuple[Ints, Ints]:
    """Return, by position, the half-open range of the later positions that it pairs with."""
    n = len(classes.order)
    first = classes.class_stop if relation == "between" else np.arange(1, n + 1)
    return first, classes.class_stop if relation == "within" else np.full(n, n)


class Impostors(ImplicitSet):
    """Every triplet of a point, one of its targets and a point of another class.

    The residual is margin + rho(point, target) - rho(point, impostor).

    Parameters
    ----------
    y : array_like, shape (n,)
        Class labels.
    targets : array_like of int, shape (n, k)
        Other points of each point's class; -1 fills the places of missing targets.
    margin : float, default 1
    """

    targets: Ints

    def __init__(self, y: ArrayLike, targets: ArrayLike, *, margin: float = 1.0):
        super().__init__(y, margin, "between")
        targets = checks.as_indices(targets, "targets", None, lowest=-1)
        _check_targets(targets, self.labels)
        present_first = np.argsort(targets < 0, axis=1, kind="stable")
        self._set(targets=np.take_along_axis(targets, present_first, axis=1))
        self._number((targets >= 0).sum(axis=1)[self._classes.order] * self._rivals())

    def _rivals(self) -> Ints:
        """Return, by position, the number of points in other classes."""
        return len(self.labels) - (self._classes.class_stop - self._classes.class_start)

    def take(self, indices: Ints) -> Listed:
        owner, place = self._locate(indices)
        slot, rival = np.divmod(place, self._rivals()[owner])
        start, stop = self._classes.class_start[owner], self._classes.class_stop[owner]
        far = self._classes.order[np.where(rival < start, rival, rival + stop - start)]
        anchor = self._classes.order[owner]
        return Listed(anchor, self.targets[anchor, slot], far, np.full(len(anchor), self.margin))

    def identity(self) -> tuple[Ints, Ints]:
        return self.labels, self.targets

    def largest_kink(self, Z: Floats) -> float:
        anchor, _, near = self._target_pairs()
        return self.margin + float(np.square(Z[anchor] - Z[near]).sum(axis=1).max())

    def near_root(self, X: Floats, weights: Floats) -> tuple[Floats, float]:
        anchor, _, near = self._target_pairs()
        return np.sqrt(weights) * difference_root(X, anchor, near), float(weights) * len(anchor)

    def pair_count(self) -> float:
        return self._rivals().sum() / 2

    def repeats(self, X: Floats, most: int) -> Repeats | None:
        if (twins := Twins.of(X, self.labels, np.sqrt(2 * most))) is None:
            return None
        anchor, slot, near = self._target_pairs()
        kinds = twins.group[anchor] * len(X) + twins.group[near]
        _, chosen, copies = np.unique(kinds, return_index=True, return_counts=True)
        pair, rival = np.nonzero(self.labels[anchor[chosen], None] != self.labels[twins.first])
        if len(pair) > most:
            return None
        indices = self._index_of(anchor[chosen[pair]], slot[chosen[pair]], twins.first[rival])
        return Repeats.of(indices, copies[pair] * twins.sizes[rival])

    def _index_of(self, anchor: Ints, slot: Ints, far: Ints) -> Ints:
        owner, rival = self._classes.position[anchor], self._classes.position[far]
        start, stop = self._classes.class_start[owner], self._classes.class_stop[owner]
        rival = np.where(rival < start, rival, rival - (stop - start))
        return self._starts[owner] + slot * self._rivals()[owner] + rival

    def _target_pairs(self) -> tuple[Ints, Ints, Ints]:
        """Return the anchor, slot and target of each target that is present."""
        anchor, slot = np.nonzero(self.targets >= 0)
        return np.ascontiguousarray(anchor), slot, self.targets[anchor, slot]


def _check_targets(targets: Ints, labels: Ints) -> None:
    n = len(labels)
    if len(targets) != n:
        raise ValueError(f"targets must have one line per row: {n}, not {len(targets)}.")
    checks.check_range(targets, "targets", n)
    for wrong, fault in (
        (targets == np.arange(n)[:, None], "is the row itself"),
        ((targets >= 0) & (labels[targets] != labels[:, None]), "is in another class"),
    ):
        if wrong.any():
            row, slot = np.argwhere(wrong)[0]
            raise ValueError(f"Target {targets[row, slot]} of row {row} {fault}.")

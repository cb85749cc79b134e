"""Random pairs, triplets and quadruplets from class labels, with each class counting alike."""

import numpy as np
from sklearn.utils import check_random_state

from marginratio.problems.support.arrays import Ints
from marginratio.problems.support.checks import as_count
from marginratio.problems.support.memory import require_memory

# docs/pairs-and-triplets.md has the accuracy that this gives.
_CONSTRAINTS_PER_POINT = 10
# A small class repeats its pairs to keep up with a large one. Past this, a class of two points
# would have one pair count as much as a whole class.
_MOST_COPIES = 10
_BYTES_PER_CONSTRAINT = 500


class Draw:
    """Tuples of the points that have these classes.

    Were every pair as likely, a class would count as the square of its size, and the metric would
    serve the largest alone.
    """

    def __init__(self, labels: Ints, count: int | None, seed: int | np.random.RandomState | None):
        _, self.labels, self.sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if len(self.sizes) < 2:
            raise ValueError(
                f"Supervised reads the label -1 as unlabelled, which leaves {len(self.sizes)} "
                "class(es), and at least 2 are needed. If -1 is a class, give it another label."
            )
        if self.sizes.max() < 2:
            raise ValueError("No class has two points, so there is no similar pair to draw.")
        default = _CONSTRAINTS_PER_POINT * len(labels)
        self.count = default if count is None else as_count(count, "n_constraints")
        self.order = np.argsort(self.labels, kind="stable")
        self.starts = self.sizes.cumsum() - self.sizes
        # Without a seed this is NumPy's global generator, as in scikit-learn.
        self.random = np.random.default_rng(check_random_state(seed).randint(2**31, size=4))

    def pairs(self) -> tuple[Ints, Ints]:
        """Return pairs and their labels. Of each kind there are no more than the set has."""
        between = (len(self.labels) ** 2 - int(self.sizes @ self.sizes)) // 2
        near = self._similar()
        anchors = np.resize(near[:, 0], self._checked(min(self.count, between)))
        far = np.column_stack([anchors, self._impostors(anchors)])
        return np.vstack([near, far]), np.repeat([1, -1], [len(near), len(far)])

    def triplets(self) -> Ints:
        near = np.resize(self._similar(), (self._checked(self.count), 2))
        near = self.random.permuted(near, axis=1)
        return np.column_stack([near, self._impostors(near[:, 0])])

    def quadruplets(self) -> Ints:
        triplets = self.triplets()
        return np.hstack([triplets[:, :2], self.random.permutation(triplets[:, ::2])])

    def _similar(self) -> Ints:
        """Return same-class pairs in random order. A class repeats none before it has used all."""
        available, parts = self.sizes * (self.sizes - 1) // 2, []
        quotas = self._quotas(np.minimum(_MOST_COPIES * available, available.max()))
        self._checked(int(quotas.sum()))
        for k in np.flatnonzero(quotas):
            chosen = self.random.choice(available[k], min(quotas[k], available[k]), replace=False)
            # With the class in a ring, a pair is a point and the number of steps to its partner.
            steps, first = np.divmod(np.resize(chosen, quotas[k]), self.sizes[k])
            places = np.column_stack([first, (first + steps + 1) % self.sizes[k]])
            parts.append(self.order[self.starts[k] + places])
        return self.random.permuted(self.random.permutation(np.vstack(parts)), axis=1)

    def _quotas(self, most: Ints) -> Ints:
        """Share the count equally among the classes, but give none more than its most."""
        quotas, left = np.zeros_like(most), self.count
        for done, k in enumerate(np.lexsort((self.random.random(len(most)), most))):
            quotas[k] = min(int(most[k]), left // (len(most) - done))
            left -= int(quotas[k])
        return quotas

    def _impostors(self, anchors: Ints) -> Ints:
        """Return, for each anchor, a random point of another class."""
        own = self.labels[anchors]
        # With the points in order of class, a place among the others skips the anchor's class.
        place = self.random.integers(len(self.labels) - self.sizes[own])
        return self.order[place + self.sizes[own] * (place >= self.starts[own])]

    @staticmethod
    def _checked(count: int) -> int:
        what = f"Learning from {count:,} constraints"
        require_memory(float(_BYTES_PER_CONSTRAINT) * count, what, "Lower n_constraints.")
        return count

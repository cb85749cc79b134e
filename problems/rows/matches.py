"""Which documents answer which queries."""

import numpy as np
from numpy.typing import ArrayLike

from ..support import checks
from ..support.arrays import Floats, Ints
from ..support.errors import DataWarning, warn
from ..support.immutable import Immutable


class Matches(Immutable):
    """Distinct (query, document) pairs in order, with positive grades.

    In a problem, the queries are the first rows of X and the documents are the rest.
    `own_documents` has, for each query, the document that is the query itself and so is no
    candidate for it, or -1. It is None if no query has one.
    """

    pairs: Ints  # (m, 2)
    grades: Floats
    n_queries: int
    n_documents: int
    own_documents: Ints | None = None

    def __init__(
        self,
        pairs: Ints,
        grades: Floats,
        n_queries: int,
        n_documents: int,
        own_documents: Ints | None = None,
    ):
        self._set(pairs=pairs, grades=grades, n_queries=n_queries, n_documents=n_documents)
        if own_documents is not None and (own_documents >= 0).any():
            self._set(own_documents=own_documents)

    @classmethod
    def checked(
        cls,
        matches: ArrayLike,
        grades: ArrayLike | None,
        n_queries: int,
        n_documents: int,
        own_documents: ArrayLike | None = None,
    ) -> "Matches":
        """Read a caller's list. A grade up to 0 is no match, and a repeat keeps its best grade."""
        if not np.size(matches):
            raise ValueError("There are no matches: the list is empty.")
        pairs = checks.as_indices(matches, "matches", 2)
        for column, name, count in zip(
            pairs.T, ("query", "document"), (n_queries, n_documents), strict=True
        ):
            if (unknown := column >= count).any():
                row = int(unknown.argmax())
                raise ValueError(
                    f"Row {row} of matches names {name} {column[row]}, which is out of range: the "
                    f"{name} numbers run from 0 to {count - 1}. A row is (query, document)."
                )
        if (given := np.asarray(grades)).dtype.kind in "if":
            grades = np.where(np.isfinite(given) & (given < 0), 0, given)
        values = checks.as_weights(1.0 if grades is None else grades, "grades", len(pairs))
        values = np.broadcast_to(values, len(pairs))
        if not values.any():
            raise ValueError("There are no matches: every grade is 0 or less.")
        order = np.lexsort((-values, pairs[:, 1], pairs[:, 0]))
        pairs, values = pairs[order], values[order]
        kept = np.append(True, np.diff(pairs, axis=0).any(axis=1)) & (values > 0)
        pairs, own = pairs[kept], _checked_own(own_documents, n_queries, n_documents)
        # A document that answers its query is not that query, even if they share an id.
        own[pairs[own[pairs[:, 0]] == pairs[:, 1], 0]] = -1
        return cls(pairs, values[kept], n_queries, n_documents, own)

    @property
    def own(self) -> Ints:
        """Each query's own document, or -1."""
        return np.full(self.n_queries, -1) if self.own_documents is None else self.own_documents

    @property
    def impostor_counts(self) -> Ints:
        """The number of documents that compete with each query's matches."""
        return self.n_documents - self.counts - (self.own >= 0)

    @property
    def counts(self) -> Ints:
        """The number of each query's matches."""
        return np.bincount(self.pairs[:, 0], minlength=self.n_queries)

    @property
    def shares(self) -> Floats:
        """The grades, scaled to sum to 1 for each query."""
        query = self.pairs[:, 0]
        return self.grades / np.bincount(query, self.grades)[query]

    def of_queries(self, chosen: Ints) -> "Matches":
        """Return the matches of these queries, given in order, which are then numbered from 0."""
        kept = np.isin(self.pairs[:, 0], chosen)
        pairs = self.pairs[kept]
        pairs[:, 0] = chosen.searchsorted(pairs[:, 0])
        return Matches(pairs, self.grades[kept], len(chosen), self.n_documents, self.own[chosen])

    def of_documents(self, chosen: Ints) -> "Matches":
        """Keep these documents, which are given in order and hold each match."""
        pairs = np.column_stack([self.pairs[:, 0], chosen.searchsorted(self.pairs[:, 1])])
        own = np.where(np.isin(self.own, chosen), chosen.searchsorted(self.own), -1)
        return Matches(pairs, self.grades, self.n_queries, len(chosen), own)

    def answered(self) -> Ints:
        """Return the queries that have a match, and warn of any others."""
        found = np.flatnonzero(self.counts)
        if missing := self.n_queries - len(found):
            verb = "has no match, and is" if missing == 1 else "have no match, and are"
            warn(f"{missing:,} of the {self.n_queries:,} queries {verb} left out.", DataWarning)
        return found

    def check(self, n: int) -> None:
        if n != self.n_queries + self.n_documents:
            raise ValueError(
                f"X has {n} rows, and not {self.n_queries} queries and then {self.n_documents} "
                "documents."
            )

    def identity(self) -> tuple[Ints, ...]:
        own = () if self.own_documents is None else (self.own_documents,)
        return np.array([self.n_queries, self.n_documents]), self.pairs, *own


def _checked_own(given: ArrayLike | None, n_queries: int, n_documents: int) -> Ints:
    own = np.full(n_queries, -1) if given is None else np.asarray(given)
    is_list = own.shape == (n_queries,) and own.dtype.kind in "iu"
    if not is_list or own.min() < -1 or own.max() >= n_documents:
        raise ValueError(
            f"own_documents needs an integer for each of the {n_queries} queries: a document's "
            f"number from 0 to {n_documents - 1}, or -1 for none."
        )
    return own.astype(np.int64)

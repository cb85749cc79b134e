"""A file of the documents that answer each query: BEIR's TSV, TREC's qrels or two columns."""

from typing import NamedTuple

import numpy as np

from ...problems.support.arrays import Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .links import Rows, named_roles, read_amounts, read_links, read_places
from .table import Table

# In the order in which they choose, so that `query_document_score` is a grade.
_WORDS = {
    "grade": ("score", "grade", "relevance", "rel", "label", "rating", "weight"),
    "document": (
        *("corpus", "document", "doc", "docid", "docno", "did", "passage", "pid"),
        *("answer", "positive", "pos", "item", "product"),
    ),
    "query": ("query", "queryid", "qid", "topic", "question", "anchor"),
}


class Judgements(NamedTuple):
    """The (m, 2) matches of complete rows, with (m,) grades that may be 0, and as in `Places`."""

    pairs: Ints
    grades: Floats
    first: int | None
    description: str


def read_matches(path: str, queries: Rows, documents: Rows, first: int | None) -> Judgements:
    source = queries.source.beside(path)
    with source.named_in_errors():
        table = read_links(
            source, lambda text: any(rows.find(text) is not None for rows in (queries, documents))
        )
        if table.cells.empty:
            raise ValueError("there are no matches, as its one line names no query or document.")
        roles = _roles(table)
        targets = {roles["query"]: queries, roles["document"]: documents}
        pairs, whole, first, how = read_places(table, targets, first)
        grades = np.ones(len(pairs))
        if "grade" in roles:
            grades = read_amounts(table, roles["grade"], "grade")
        if not grades[whole].any():
            cause = "names an incomplete row" if grades.any() else "has the grade 0"
            raise ValueError(f"there are no matches, as each {table.unit} {cause}.")
    if lost := int(np.count_nonzero(grades[~whole])):
        warn(f"{path}: left out {counted(lost, 'match')} with an incomplete row.", DataWarning)
    pairs, grades = pairs[whole], grades[whole]
    positive = grades[grades > 0]
    graded = f" of grades {positive.min():g} to {positive.max():g}" * bool(np.ptp(positive))
    distinct = counted(len(np.unique(pairs[grades > 0], axis=0)), "match")
    return Judgements(pairs, grades, first, f"{distinct}{graded}, {how}")


def _roles(table: Table) -> dict[str, int]:
    """Return the columns of the query, the document and any grade: by name, or else in order."""
    # pandas leaves the name of its row index empty.
    columns = [column for column in table.columns if table.names.get(column) != ""]
    roles = named_roles(table, columns, _WORDS)
    others = [column for column in columns if column not in roles.values()]
    if "query" in roles and "document" in roles:
        if others and "grade" not in roles:
            titles = listing(map(table.title, others))
            warn(f"Not used: the matches' {titles}. Grades need the name 'score'.", DataWarning)
        return roles
    # TREC's second column is an iteration, which is nearly always 0 or Q0.
    if len(columns) > 2 and columns[1] in others:
        is_iteration = table.texts(columns[1]).isin(["0", "Q0"]).all() and len(table.cells) > 1
        if is_iteration or (len(columns) == 4 and not table.names):
            others.remove(columns[1])
    free = [role for role in ("query", "document", "grade") if role not in roles]
    roles |= zip(free, others, strict=False)
    if len(others) > len(free) or not {"query", "document"} <= roles.keys():
        raise ValueError(
            "a match is a query, a document and perhaps a grade or, in TREC's qrels, a query, 0, a "
            f"document and a grade. There are {counted(len(columns), 'column')}, and a line of "
            "names is all that may stand above them."
        )
    return roles

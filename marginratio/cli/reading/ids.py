"""The ids by which other files name a table's rows."""

from collections.abc import Callable

import pandas as pd

from ..report import listing
from .numerals import whole_number
from .table import Table


def distinct_ids(table: Table, column: int) -> pd.Series:
    """Return a column as text, unless an id is repeated."""
    ids = table.texts(column)
    if (repeated := ids.duplicated() & (ids != "")).any():
        text = ids[repeated].iloc[0]
        raise ValueError(
            f"{table.title(column)} has the id {text!r} more than once, in {table.unit} "
            f"{listing(ids.index[ids == text])}."
        )
    return ids


def finder(ids: pd.Series) -> Callable[[str], int | None]:
    """Return a function from an id to its place. A spreadsheet may have made 007 into 7 or 7.0."""
    exact = {text: place for place, text in enumerate(ids) if text}
    wholes = pd.Series({place: whole_number(text) for text, place in exact.items()}, dtype=object)
    by_value = {v: place for place, v in wholes.dropna().drop_duplicates(keep=False).items()}
    return lambda text: exact[text] if text in exact else by_value.get(whole_number(text))

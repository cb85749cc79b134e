"""A file of pairs or triplets, whose cells name DATA's points by number or by id."""

import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...problems.support.arrays import Bools, Floats, Ints
from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .arrays import read_npy
from .delimited import read_delimited
from .labels import as_text, whole_number
from .numerals import first_true, is_missing, is_word, numbers
from .parquet import read_parquet
from .table import Table, canonical
from .text import is_named_as_table, read_lines

_VERDICTS = {
    **dict.fromkeys(["true", "yes", "y", "t", "same", "similar", "match"], True),
    **dict.fromkeys(["false", "no", "n", "f", "different", "dissimilar"], False),
    **dict.fromkeys(["non-match", "nonmatch", "no match", "mismatch"], False),
}
# A column with one of these names has that role wherever it stands. The others go in order.
_ROLES = {
    "pair": {
        "first": (),
        "second": (),
        "label": ("label", "similar", "same", "match", "is_match", "is_duplicate", "target", "y"),
    },
    "triplet": {"anchor": ("anchor",), "near": ("near", "positive"), "far": ("far", "negative")},
}


class Comparisons(NamedTuple):
    """Pairs (m, 2) with whether each is similar, or triplets (m, 3), as rows of X."""

    indices: Ints
    similar: Bools | None
    weights: Floats | None

    @property
    def noun(self) -> str:
        return "triplet" if self.similar is None else "pair"

    def select(self, which: Ints | Bools) -> "Comparisons":
        similar = None if self.similar is None else self.similar[which]
        weights = None if self.weights is None else self.weights[which]
        return Comparisons(self.indices[which], similar, weights)


def read_comparisons(
    path: str, noun: str, count: int, ids: pd.Series | None, args: Namespace
) -> tuple[Comparisons, str]:
    """Return the pairs or triplets of `count` points, which may have ids, and a description."""
    try:
        find = whole_number if ids is None else _finder(ids)
        table = _table(Path(path), args, find, noun)
        columns, weight = _columns(table, noun, find)
        similar = _verdicts(table, columns.pop()) if noun == "pair" else None
        indices = _places(table, columns, find, numbered=ids is None)
        how = "by id"
        if ids is None:
            first = _first_number(indices, count, args.numbered_from)
            _refuse_outside(table, indices, first, count)
            indices, how = indices - first, f"numbered from {first}"
        found = Comparisons(indices.to_numpy(np.int64), similar, _weights(table, weight, args))
    except ValueError as error:
        # The readers' advice names flags that are for DATA.
        advice = r",? or leave (it|the line) out with --(skip-lines|drop) .*(?=\.$)"
        raise ValueError(f"{path}: {re.sub(advice, '', str(error))}") from None
    kinds = "" if similar is None else f" ({similar.sum():,} similar)"
    return found, f"{counted(len(indices), noun)}{kinds}, {how}"


def among(found: Comparisons, kept: Bools, path: str) -> Comparisons:
    """Renumber them for the points that are kept, and leave out those that name another."""
    whole = np.asarray(kept[found.indices].all(axis=1))
    if not whole.any():
        raise ValueError(f"{path}: every {found.noun} names an incomplete row.")
    if not whole.all():
        lost = counted(int((~whole).sum()), found.noun)
        warn(f"{path}: left out {lost} with an incomplete row.", DataWarning)
    return found._replace(indices=(kept.cumsum() - 1)[found.indices]).select(whole)


def _finder(ids: pd.Series) -> Callable[[str], int | None]:
    """Return a function from an id to its point. A spreadsheet may have made 007 into 7 or 7.0."""
    exact = {text: place for place, text in enumerate(ids) if text}
    wholes = pd.Series({place: whole_number(text) for text, place in exact.items()}, dtype=object)
    by_value = {v: place for place, v in wholes.dropna().drop_duplicates(keep=False).items()}
    return lambda text: exact[text] if text in exact else by_value.get(whole_number(text))


def _table(path: Path, args: Namespace, find: Callable[[str], int | None], noun: str) -> Table:
    if path.suffix.lower() in (".npy", ".parquet"):
        return read_npy(path) if path.suffix.lower() == ".npy" else read_parquet(path)
    lines = read_lines(path, args.encoding, [])
    if not is_named_as_table(path) and not any(re.search("[\t;,]", line) for line in lines):
        lines = ["\t".join(line.split()) for line in lines]  # As numpy.savetxt writes
    table = read_delimited(lines, header=False)
    first = table.cells.iloc[0].map(canonical)
    if any(find(text) is not None for text in first) or not any(map(is_word, first)):
        return table
    # A line of data may name no known point, and then its label gives it away.
    last = first.iloc[-1].casefold()
    if noun == "pair" and _verdict(last) is not None and last not in _ROLES[noun]["label"]:
        return table
    if len(table.cells) == 1:
        raise ValueError(f"there are no {noun}s, as its one line names no point.")
    return Table(table.cells.iloc[1:], first.to_dict(), "line", table.separator)


def _columns(
    table: Table, noun: str, find: Callable[[str], int | None]
) -> tuple[list[int], int | None]:
    """Return the three columns in the order of their roles, and that of the weights."""
    weight = table.named("weight")
    named = [next(filter(None, map(table.named, names)), None) for names in _ROLES[noun].values()]
    # pandas leaves the name of its row index empty.
    columns = [c for c in table.columns if c != weight and table.names.get(c) != ""]
    unused = []
    if table.names and len(columns) > 3:
        # A column of remarks names no point, and is no column of labels either.
        points, labels = (_each(table, columns, read).notna() for read in (find, _verdict))
        useful = (points.any() | labels.all()) & (not all(named))
        unused = [column for column in columns if column not in named and not useful[column]]
    if len(columns) - len(unused) != 3 or not len(table.cells):
        raise ValueError(
            f"{noun}s need 3 columns ({', '.join(_ROLES[noun])}) and perhaps one named 'weight', "
            f"with at most one line of names above them and no title. There are "
            f"{counted(len(table.cells), table.unit)} of {counted(len(table.columns), 'column')}."
        )
    if unused:
        titles = listing(map(table.title, unused))
        warn(f"Not used: the {noun}s' {titles}. Weights need the name 'weight'.", DataWarning)
    others = (column for column in columns if column not in named + unused)
    return [column or next(others) for column in named], weight


def _each(table: Table, columns: list[int], read: Callable[[str], object]) -> pd.DataFrame:
    """Return what `read` makes of each cell's text, calling it once for each distinct one."""
    parts = {}
    for column in columns:
        codes, distinct = pd.factorize(table.cells[column], use_na_sentinel=False)
        values = [read(canonical(text)) for text in as_text(pd.Series(distinct))]
        parts[column] = np.array(values, float)[codes]
    return pd.DataFrame(parts, table.cells.index)


def _quoted(table: Table, faults: pd.DataFrame) -> str:
    row, column = first_true(faults)
    return f"{table.place(row, column)} has {as_text(table.cells.loc[[row], column]).item()!r}"


def _as_number(text: str) -> int | None:
    return whole_number(text.replace("\N{MINUS SIGN}", "-"))


def _verdict(text: str) -> int | None:
    return _VERDICTS.get(text.casefold(), _as_number(text))


def _verdicts(table: Table, column: int) -> Bools:
    values = _each(table, [column], _verdict)
    if (unknown := ~values.isin([-1, 0, 1])).any(axis=None):
        raise ValueError(
            f"{_quoted(table, unknown)}, but a pair's label is 1, true or yes if it is similar, "
            "and 0, -1, false or no if not. The label is the last column, or the one named 'label'."
        )
    written = _each(table, [column], _as_number)
    if (written == 0).any(axis=None) and (written == -1).any(axis=None):
        raise ValueError(
            f"{_quoted(table, written == 0)}, and {_quoted(table, written == -1)}. Use just one "
            "of them for dissimilar pairs, and remove any pairs that have no label."
        )
    return values[column].to_numpy() == 1


def _places(
    table: Table, columns: list[int], find: Callable[[str], int | None], *, numbered: bool
) -> pd.DataFrame:
    found = _each(table, columns, find)
    if (unknown := found.isna()).any(axis=None):
        row, column = first_true(unknown)
        if is_missing(str(table.cells.at[row, column])):
            fault = "which names no point. Fill it in, or remove the " + table.unit
        elif numbered:
            fault = "which is not a point's number. If it is an id, name DATA's column with --id"
        else:
            fault = "which is not among DATA's ids"
        others = listing(unknown.index[unknown.any(axis=1)][1:])
        more = f" The same goes for {table.unit} {others}." * bool(others)
        raise ValueError(f"{_quoted(table, unknown)}, {fault}.{more}")
    return found


def _first_number(indices: pd.DataFrame, count: int, given: int | None) -> int:
    """Return whether points are numbered from 0 or 1. A wrong guess would shift every one."""
    if given is not None:
        return given
    if indices.iloc[0].tolist() == [0, 1, 2]:  # It may be pandas' default header.
        indices = indices.iloc[1:]
    if (indices <= 0).any(axis=None):
        return 0
    if (indices >= count).any(axis=None):
        return 1
    raise ValueError(
        f"it names neither point 0 nor point {count}, so it does not show how the points are "
        "numbered. Pass --numbered-from 0 or --numbered-from 1, or name a column with --id."
    )


def _refuse_outside(table: Table, indices: pd.DataFrame, first: int, count: int) -> None:
    if (outside := (indices < first) | (indices >= first + count)).any(axis=None):
        raise ValueError(
            f"{_quoted(table, outside)}, which is out of range for {counted(count, 'point')} "
            f"numbered from {first}. If it is an id, name DATA's column with --id."
        )


def _weights(table: Table, column: int | None, args: Namespace) -> Floats | None:
    if column is None:
        return None
    values = numbers(table, [column], args.decimal)
    if (faults := ~(values >= 0)).any(axis=None):
        raise ValueError(f"{_quoted(table, faults)}, but a weight is a number from 0 up.")
    return values[column].to_numpy(float)

"""Class labels, from a column or a file of their own, and the ones that look like slips."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ..report import counted, listing
from .arrays import read_npy_labels
from .links import distinct_ids, finder
from .numerals import is_fraction, is_missing, is_number, is_word, whole_number
from .parquet import read_parquet
from .source import Source
from .table import LABEL_NAMES, Table
from .text import read_delimited, read_lines, split_off_header


def label_texts(table: Table, column: int) -> pd.Series:
    """Return the labels as text, with NaN for missing ones."""
    texts = table.texts(column)
    # Among words, "NA" or "none" can well be a class.
    wordy = any(map(is_word, texts.unique()))
    return texts.mask(texts.isin(["", "?"]) if wordy else texts.map(is_missing))


def label_column(table: Table) -> int:
    """Return the stated label, or else the last column unless that is in doubt."""
    if label := table.stated_label():
        return label
    if table.labelled is False:
        raise ValueError(
            f"there is no label, such as an array y{table.source.part}. Give the labels' file "
            f"with {table.source.flags['labels']}, or pick a column with --label."
        )
    ids = {column for column in table.ids if table.cells[column].is_unique}
    own = [c for c in table.columns if c not in table.index and c not in ids] or table.columns
    # A partition stands last wherever it stood before. Only a column of words is no feature.
    if table.columns[-1] in table.index and not any(map(is_word, table.texts(own[-1]).unique())):
        raise ValueError(
            f"the label may be {table.title(own[-1])} or a partition, such as "
            f"{table.title(table.columns[-1])}. Name it with --label."
        )
    return own[-1]


def refuse_measurements(table: Table, column: int, texts: pd.Series) -> None:
    """Raise if a label that no flag has named holds fractions."""
    firsts = texts.drop_duplicates()
    if all(map(is_number, firsts)) and len(fractions := firsts[firsts.map(is_fraction)]):
        raise ValueError(
            f"as the label, {table.place(fractions.index[0], column)} has {fractions.iloc[0]!r}, "
            "which looks like a measurement. Name the label with --label."
        )


def class_labels(texts: pd.Series) -> np.ndarray:
    """Return the labels for a builder: whole numbers if that merges no classes, and else text."""
    numbers = {text: whole_number(text) for text in texts.unique()}
    if len(set(numbers.values()) - {None}) == len(numbers):
        return texts.map(numbers).to_numpy(np.int64)
    return texts.to_numpy(object)


def as_numbers(labels: pd.Series) -> np.ndarray:
    """Return the labels as floats if all of them are numbers, and else as they are."""
    values = pd.to_numeric(labels.astype(str).str.replace(",", "."), errors="coerce")
    return values.to_numpy(float) if values.notna().all() else labels.to_numpy()


def _likeness(text: str) -> str:
    """Return what is left of a label without its spelling as a number, case and end stops."""
    if (number := whole_number(text)) is not None:
        return str(number)
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".,;")


def warn_of_slips(table: Table, texts: pd.Series) -> None:
    firsts = texts.drop_duplicates()
    values = firsts.map(whole_number).astype(float)
    # Two classes are often -1 and 1. Beside two others, -1 tends to mark unlabelled rows.
    unlabelled = (values == -1) & (len(values) > 2) & (values >= -1).all()
    suspects = {
        "look alike, but are different classes": firsts.map(_likeness).duplicated(keep=False),
        "may mean 'missing', but are classes": firsts.map(is_missing) | unlabelled,
        "are classes of one row": firsts.map(texts.value_counts()) == 1,
    }
    told = pd.Series(False, firsts.index)
    for complaint, suspect in suspects.items():
        if (new := suspect & ~told).any():
            places = (f"{text!r} ({table.unit} {row})" for row, text in firsts[new].items())
            warn(f"These labels {complaint}: {listing(places)}.", DataWarning)
        told |= suspect


def with_labels(table: Table, path: str) -> Table:
    """Return the table with the labels in this file as its last column."""
    data = table.source
    own = table.columns[-1:] if table.labelled else map(table.named, LABEL_NAMES)
    if set(own) - {None, *table.dropped}:
        raise ValueError(f"it has labels of its own. --drop them for {data.flags['labels']}.")
    source = replace(data, path=path, labels=None, drop=())
    if table.unit == "line":  # The flags that describe a text file are for DATA if it is one.
        source = replace(source, header=None, skip_lines=None, flags={})
    with source.named_in_errors():
        theirs = _read(source, len(table.cells))
        label = _likeliest_label(theirs)
        labels = _in_order_of(table, theirs, label)
    name, column, cells = theirs.names.get(label), max(table.columns) + 1, table.cells.copy(False)
    cells[column] = labels.array
    return replace(
        table,
        source=replace(data, label=None),
        cells=cells,
        names=table.names and table.names | {column: name or "label"},
        titles={column: f"column {name!r} of {path}" if name else path},
        labelled=True,
    )


def _read(source: Source, rows: int) -> Table:
    if source.format == "npy":
        return read_npy_labels(source)
    if source.format == "parquet":
        return read_parquet(source)
    lines = read_lines(source)
    if source.format == "table":
        table = read_delimited(source, lines)
    else:
        labels = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
        table = Table(source, pd.DataFrame({1: pd.Series(labels, dtype=object)}), unit="line")
    later = set(table.cells.iloc[1:, -1])
    return split_off_header(table, is_value=lambda text: is_word(text) and text in later, rows=rows)


def _likeliest_label(table: Table) -> int:
    if label := table.stated_label() or table.named("labels"):
        return label
    *others, last = table.columns
    repeating = [c for c in others if c not in table.ids and not table.texts(c).is_unique]
    named = [c for c in table.columns if table.words(c) & {*LABEL_NAMES, "labels"}]
    likely = named or [*repeating, last]
    if len(likely) > 1 or table.words(likely[-1]) & {"split", "fold"}:
        other = table.reference(likely[0]) if len(likely) > 1 else "COLUMN"
        warn(
            f"The label is {table.title(likely[-1])} of {table.source.path}. To pick another "
            f"column, pass --label {other}.",
            DataWarning,
        )
    return likely[-1]


def _in_order_of(data: Table, table: Table, label: int) -> pd.Series:
    """Return a label for each row of DATA: by id if the files share ids, and else by position."""
    if (shared := _shared_ids(data, table, label)) is None:
        if len(table.cells) == len(data.cells):
            return table.cells[label]
        advice = (
            "Blank lines do not count, so write ? for a missing label."
            if len(table.cells) < len(data.cells)
            else f"Is there a title? {table.source.remedy(skip_lines='LINES')}"
        )
        raise ValueError(
            f"it has {counted(len(table.cells), 'label')} for {counted(len(data.cells), 'row')}. "
            + advice
        )
    ids, column = shared
    places = ids.map(finder(distinct_ids(table, column)))
    if places.isna().any() and not data.source.drop_incomplete:
        row = places.isna().idxmax()
        raise ValueError(
            f"{table.title(column)} lacks the id {ids[row]!r}, of the data's {data.unit} {row}. "
            "Add it, or leave out the rows that have no label with --drop-incomplete."
        )
    return pd.Series(table.texts(label).to_numpy()).reindex(places).fillna("")


def _shared_ids(data: Table, table: Table, label: int) -> tuple[pd.Series, int] | None:
    """Return DATA's ids and the labels' column of them, unless the rows are in the same order."""
    for column in (column for column in table.columns if column != label):
        twin = data.named(table.names.get(column, ""))
        for candidate in [twin] if twin else sorted(data.dropped | data.index | data.ids):
            ours, theirs = data.texts(candidate), table.texts(column)
            if not (ours.is_unique or theirs.is_unique) or any(map(is_fraction, theirs)):
                continue
            if ours.tolist() == theirs.tolist():
                if twin:
                    return None
            elif twin or (set(ours) == set(theirs) and any(map(is_word, ours))):
                return ours, column
            elif set(ours) == set(theirs):  # Either may only count its own file's rows.
                raise ValueError(
                    f"{table.title(column)} has the numbers of the data's {data.title(candidate)} "
                    "in another order. Give both one name to match the rows by it, or remove it."
                )
    return None

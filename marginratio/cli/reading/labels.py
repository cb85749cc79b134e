"""Read a column as class labels, and point out the ones that look like slips."""

import unicodedata

import numpy as np
import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ..report import listing
from .numerals import is_missing, is_number, is_word, whole_number
from .table import Table

LABEL_NAMES = ("label", "class", "target")


def label_texts(table: Table, column: int) -> pd.Series:
    """Return the labels as text, with NaN for missing ones."""
    texts = table.texts(column)
    # Among words, "NA" or "none" can well be a class.
    wordy = any(map(is_word, texts.unique()))
    return texts.mask(texts.isin(["", "?"]) if wordy else texts.map(is_missing))


def refuse_measurements(table: Table, column: int, texts: pd.Series) -> None:
    """Raise if a column that is the label only by standing last holds fractions."""
    firsts = texts.drop_duplicates()
    fractions = firsts[firsts.map(whole_number).isna()]
    if len(fractions) and all(map(is_number, firsts)):
        raise ValueError(
            f"the label is the last column, but {table.place(fractions.index[0], column)} has "
            f"{fractions.iloc[0]!r}, which looks like a measurement. Name the label with --label."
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

"""Write CSV whose text is still text once a spreadsheet has opened it."""

import csv
import re

import pandas as pd

from ...problems.support.errors import DataWarning, warn
from ..report import listing

# A spreadsheet keeps the value of these: no zero in front, and at most 15 digits before the point.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_AT_RISK = re.compile(
    rf"""
      [=+\-@] .*                                     # a formula
    | [$(.]? \d [\d\s.,:/%)-]* (e[-+]?\d+ | [ap]m)?  # 007, 1-2, 12:30, 5% or 1E5
    | (\d+ [\s/-]?) ({_MONTH}) [\s\d,/-]*            # 1-Mar
    | ({_MONTH}) [\s/-]? \d [\s\d,/-]*               # SEPT2
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def guarded(texts: pd.DataFrame) -> pd.DataFrame:
    """Return the cells and names with an apostrophe before text that would be run or retyped."""
    distinct = dict.fromkeys([*texts.columns, *texts.to_numpy().ravel()])
    safe = {text: f"'{text}" for text in distinct if _is_at_risk(text)}
    if safe:
        warn(
            "These are written after an apostrophe, so that a spreadsheet keeps them as text: "
            f"{listing(map(repr, safe))}.",
            DataWarning,
        )
    return texts.map(lambda text: safe.get(text, text)).rename(columns=safe)


def csv_text(numbers: pd.DataFrame, texts: pd.DataFrame, *, header: bool) -> str:
    """Return both side by side, with the text quoted."""
    return pd.concat([numbers, texts], axis=1).to_csv(
        header=header, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


def _is_at_risk(text: str) -> bool:
    return bool(_AT_RISK.fullmatch(text)) and not _PLAIN_NUMBER.fullmatch(text)

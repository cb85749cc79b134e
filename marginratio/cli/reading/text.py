"""A text file's lines."""

import codecs
import gzip
import zlib
from pathlib import Path

from .table import BYTE_ORDER_MARK


def read_lines(path: Path, encoding: str | None, skipped: list[range]) -> list[str]:
    """Return the file's lines. Skipped ones are blanked, so that the others keep their numbers."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8") as file:
            text = file.read()
    except UnicodeError:
        raise ValueError(
            f"this is not {encoding or 'UTF-8'} text, and is not named .npy, .npz or .parquet. "
            "Save it as CSV in UTF-8, or name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"this is not a whole gzip file ({error}).") from None
    if encoding and text.startswith(codecs.BOM_UTF8.decode("latin-1")):
        raise ValueError("this starts with UTF-8's byte-order mark. Leave out --encoding.")
    # Files that were joined have a mark each.
    lines = text.replace(BYTE_ORDER_MARK, "").split("\n")
    for number, line in enumerate(lines, 1):
        if any(number in span for span in skipped):
            lines[number - 1] = ""
        elif "\0" in line:  # pandas would cut the cell short there, and say nothing.
            raise ValueError(
                f"line {number} has a NUL character. Remove it, or leave the line out with "
                f"--skip-lines {number}."
            )
    return lines


def is_named_as_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))

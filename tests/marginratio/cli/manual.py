"""The functions that docs/files.md gives for use without this package."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/files.md"


def recipe(name):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    for block in blocks:
        if "marginratio" not in block:
            exec(block, names)
    return names[name]

"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

Report = Callable[[float], None]


@contextmanager
def progress_bar(name: str, steps: int, *, show: bool) -> Iterator[Report]:
    """Yield a function to call with the objective after each step."""
    if not show:
        yield lambda objective: None
        return
    columns = (name, BarColumn(), MofNCompleteColumn(), "{task.description}", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("", total=steps)
        yield lambda objective: bar.update(
            task, advance=1, description=f"objective {objective:.4f}"
        )

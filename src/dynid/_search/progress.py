"""The progress bar of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool, stages: int) -> Iterator[Callable[..., None]]:
    """Yield a function of what is being tried and of the stages done. The bar is on standard error."""
    if not shown:
        yield lambda text, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=stages)
        yield lambda text, done: bar.update(task, description=text, completed=done)

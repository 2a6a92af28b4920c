"""Running the published cases, and writing their tables."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from dynid._files import atomic_writer
from dynid._report.blog import run_blog
from dynid._report.paper import run_case
from dynid._report.published import BLOG, TABLES, Case

Outcome = dict[str, Any]
_DEFAULTS = "The recipe scales every system, and keeps the epoch of lowest loss."
_LITERAL = "The recipe scales only Lorenz, and keeps the last epoch."


def reproduce(
    cases: Sequence[Case], blog: bool, folder: Path, announce: Callable[[str], None], **options: Any
) -> list[Outcome]:
    """The files are written again after each case, so that an interrupted run keeps what it has finished."""
    outcomes = []
    for case in [*[None] * blog, *cases]:
        announce(case.name if case else BLOG)
        outcomes.append(run_case(case, folder, **options) if case else run_blog(folder, **options))
        for name, text in {"tables.md": tables(outcomes), "results.json": json.dumps(outcomes, indent=1)}.items():
            with atomic_writer(folder / name) as stream:
                stream.write(f"{text}\n".encode())
    return outcomes


def tables(outcomes: Sequence[Outcome]) -> str:
    """As Markdown."""
    papers, parts = [outcome for outcome in outcomes if outcome["case"] != BLOG], []
    for name, number in TABLES.items():
        if rows := [row for case in papers if case["case"].startswith(f"{name}:") for row in _error_rows(case)]:
            parts.append(_table(f"Table {number}: {name}", "Measured|Signal|Published|Recipe|NeuralODE", rows))
    if papers:
        parts.insert(0, "Errors are relative L2 and raw, not aligned. A hidden state's coordinates are arbitrary.")
        parts.insert(1, _LITERAL if papers[0]["literal"] else _DEFAULTS)
        header = "Case|Epochs|Recipe|Polished|NeuralODE|Recipe (s)|Polishing (s)|NeuralODE (s)"
        parts.append(_table("Free runs of the worst measured state, and times", header, map(_free_run_row, papers)))
    parts += [_blog_table(outcome) for outcome in outcomes if outcome["case"] == BLOG]
    return "\n\n".join(parts)


def _error_rows(outcome: Outcome) -> Iterable[list[str]]:
    measured = outcome["case"].partition(":")[2].split(",")
    for signal, published in outcome["published"].items():
        errors = [published, *(outcome[label]["errors"][signal] for label in ("recipe", "neural-ode"))]
        hidden = " (hidden)" * (signal.removeprefix("d_") not in measured)
        yield [", ".join(measured), signal + hidden, *(f"{error:.2e}" for error in errors)]


def _free_run_row(outcome: Outcome) -> list[str]:
    fits = [outcome[label] for label in ("recipe", "polished", "neural-ode")]
    errors = ("diverged" if fit["free_run"] is None else f"{fit['free_run']:.1e}" for fit in fits)
    return [outcome["case"], f"{outcome['epochs']:,}", *errors, *(f"{fit['seconds']:.1f}" for fit in fits)]


def _blog_table(outcome: Outcome) -> str:
    kinds = {"one_step": "One step", "free_run": "Free run", "out_of_step": "Free run, inputs two rows out of step"}
    rows = [
        [text, str(outcome["published"].get(kind, "")), *(f"{outcome[label][kind]:.3g}" for label in ("recipe", "arx"))]
        for kind, text in kinds.items()
    ]
    return _table(f"ARX through an MLP, {outcome['epochs']:,} epochs", "Test error (%)|Published|Recipe|ARX", rows)


def _table(title: str, header: str, rows: Iterable[list[str]]) -> str:
    names = header.split("|")
    lines = (f"| {' | '.join(cells)} |" for cells in [names, ["---"] * len(names), *rows])
    return "\n".join([f"### {title}", "", *lines])

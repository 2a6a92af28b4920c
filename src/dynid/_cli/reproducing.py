"""`dynid reproduce`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dynid._cli.shared import Json, Seed, check_destination, print_json, say
from dynid._errors import InputError


def reproduce(
    cases: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CASE]...",
            help="type-a, type-b, nonlinear, lorenz, oscillator, or one case such as lorenz:x,y. All by default.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For the tables and figures.")] = Path("dynid-reproduce"),
    epochs: Annotated[int | None, typer.Option(min=1, help="Train this long, not as long as published.")] = None,
    literal: Annotated[
        bool,
        typer.Option("--literal", help="Scale only Lorenz, keep the last epoch, and do not decay the blog's rate."),
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Rerun the two founding methods as published, beside dynid's defaults. All cases take a quarter of an hour."""
    from dynid._report.published import chosen

    selection = chosen(cases or [])
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder '{out}': {error.strerror}. Choose another path.") from None
    check_destination(out / "tables.md", [])
    from dynid._report import reproduce as report

    outcomes = report.reproduce(
        *selection, out, say, literal=literal, epochs=epochs, seed=seed, progress=sys.stderr.isatty()
    )
    if as_json:
        print_json({"cases": outcomes})
    else:
        print(report.tables(outcomes))
    say(f"Wrote the tables and figures to {out}")

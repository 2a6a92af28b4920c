"""`dynid inspect`."""

import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

import dynid
from dynid._cli.shared import Json, is_model, print_json


def inspect(
    path: Annotated[Path, typer.Argument(metavar="FILE_OR_MODEL", help="Measurements, or a file saved by fit.")],
    as_json: Json = False,
) -> None:
    """Show what a data file or a saved model holds."""
    from dynid._data.read import describe

    facts = _describe_model(path) if is_model(path) else describe(path)
    if as_json:
        print_json(facts)
        return
    for name, value in facts.items():
        if isinstance(value, dict):
            print(f"{name}:")
            for key, entry in value.items():
                print(f"  {key}: {_text(entry)}")
        elif name == "equations":
            print(f"{name}:", textwrap.indent(value.strip("\n"), "  "), sep="\n")
        elif value != []:
            print(f"{name}: {_text(value)}")


def _describe_model(path: Path) -> dict[str, Any]:
    model = dynid.load(path)
    facts = {
        "model": model.family,
        "inputs": list(model.inputs),
        "outputs": list(model.outputs),
        "states": list(model.state_names),
        "time": model.columns.time,
        "dt": model.dt,
        "hold": model.stage.hold,
        "settings": model.settings,
    }
    if model.parameters:
        facts["parameters"] = model.parameters
    if hasattr(model, "equations"):
        facts["equations"] = model.equations
    return facts | ({"coefficients": model.coefficients} if model.family == "arx" else {})


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(entry)}" for key, entry in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "none" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)

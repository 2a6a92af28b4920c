"""`dynid fit` and `dynid demo`."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import dynid
from dynid._cli.shared import Json, Seed, check_destination, is_model, print_json, say
from dynid._errors import InputError
from dynid._files import atomic_writer

_WRITTEN = {"equations": "source", "sparse-ode": "equations"}
"""The models that are equations, and the argument by which each takes a file of them."""
_PYTHON_ONLY = {"source", "equations", "optimiser", "extra_loss", "callback"}


def _physics(text: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=f"For hidden-physics: {text}")


def fit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Measurements. Each file is one run.")],
    outputs: Annotated[list[str], typer.Option("-y", "--output", metavar="COLUMN", help="A measured output. Repeats.")],
    inputs: Annotated[
        list[str] | None, typer.Option("-u", "--input", metavar="COLUMN", help="An input. Repeats.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="The time column, if it is not plain.")] = None,
    dt: Annotated[float | None, typer.Option(metavar="STEP", help="The step, if there is no time column.")] = None,
    experiment: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that labels the runs.")] = None,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Choose and score on this record.")
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="auto, arx, statespace, narx, neural-ode, sparse-ode or hidden-physics.")
    ] = "auto",
    equations: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Fit the equations in this text file, or with sparse-ode, their unknown terms."
        ),
    ] = None,
    weights: Annotated[
        Literal["noise", "equal"] | None,
        typer.Option(help="For equations: weigh each output by its noise (the default), or all alike in their units."),
    ] = None,
    attempts: Annotated[int | None, typer.Option(metavar="N", help="For equations: how many starts to try.")] = None,
    implicit: Annotated[
        bool | None, typer.Option("--implicit/--explicit", help="For equations: the integrator for stiff ones, or not.")
    ] = None,
    states: Annotated[
        str | None, typer.Option(metavar="N", help="The number of states, or names such as x,y,z.")
    ] = None,
    lags: Annotated[int | None, typer.Option(metavar="N", help="Past outputs of arx and narx.")] = None,
    input_lags: Annotated[
        str | None, typer.Option(metavar="N[,N]", help="Values of each input in arx and narx.")
    ] = None,
    delays: Annotated[
        str | None, typer.Option("--delays", "--delay", metavar="N[,N]", help="Input delays in rows.")
    ] = None,
    kind: Annotated[str | None, typer.Option(metavar="NAME", help="For narx: mlp, polynomial or linear.")] = None,
    width: Annotated[int | None, typer.Option(metavar="N", help="The units of a network's layer.")] = None,
    degree: Annotated[
        int | None, typer.Option(metavar="N", help="The degree of a polynomial narx or sparse-ode.")
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option("--feature", metavar="TERM", help="For an ODE: a candidate term such as x*y. Repeats."),
    ] = None,
    stiffness: Annotated[float | None, typer.Option(help="For an ODE: measurement noise over process noise.")] = None,
    focus: Annotated[str | None, typer.Option(metavar="NAME", help="For statespace: simulation or prediction.")] = None,
    epochs: Annotated[str | None, _physics("the epochs of each stage; also for a linear narx.", "N[,N]")] = None,
    learning_rate: Annotated[str | None, _physics("the rate of each stage; also for a linear narx.", "R[,R]")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="For a linear narx: rows in a mini-batch.")] = None,
    alpha: Annotated[str | None, _physics("the weight of each output.", "A[,A]")] = None,
    depth: Annotated[int | None, _physics("the layers of the dynamics network.", "N")] = None,
    state_width: Annotated[int | None, _physics("the units of the state network.", "N")] = None,
    state_depth: Annotated[int | None, _physics("the layers of the state network.", "N")] = None,
    activation: Annotated[str | None, _physics("sin, tanh, swish or gelu.", "NAME")] = None,
    points: Annotated[str | None, _physics("the collocation points.", "N|data")] = None,
    stop_loss: Annotated[float | None, _physics("stop at this total loss.", "LOSS")] = None,
    keep: Annotated[str | None, _physics("return the weights of this epoch.", "lowest|last")] = None,
    scaled: Annotated[bool | None, _physics("make the signals and the time dimensionless.")] = None,
    polish: Annotated[bool | None, _physics("follow with the trajectory solver.")] = None,
    hold: Annotated[
        Literal["zero", "linear"] | None, typer.Option(help="How inputs move between rows; zero by default.")
    ] = None,
    start: Annotated[Path | None, typer.Option(metavar="MODEL", help="Go on from this saved model.")] = None,
    seed: Seed = 0,
    save: Annotated[Path | None, typer.Option(metavar="MODEL", help="Write the model to this file.")] = None,
    save_equations: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the fitted equations to this file, to edit and fit again."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit a model to measurements. Sizes that are left out are chosen from the data."""
    from dynid._solvers.descent import shielded

    check_destination(save, [*files, *(validation or []), equations])
    if (
        save
        and save.is_file()
        and save.stat().st_size
        and save.suffix.lower() in (".csv", ".tsv", ".txt", ".dat")
        and not is_model(save)
    ):
        raise InputError(f"'{save}' is a data file, and --save would overwrite it. Choose another path.")
    if equations and model not in ("auto", *_WRITTEN):
        raise InputError(f"Give --equations or --model {model}, not both.")
    earlier = dynid.load(start) if start else None
    if model == "auto":
        model = "equations" if equations else earlier.family if earlier else model
    check_destination(save_equations, [*files, *(validation or []), equations, start])
    if save_equations and (model not in _WRITTEN or (save and save.resolve() == save_equations.resolve())):
        raise InputError("--save-equations needs --equations or --model sparse-ode, and another path than --save.")
    columns: dict[str, Any] = {"inputs": inputs or [], "outputs": outputs, "time": time, "experiment": experiment}
    data = dynid.read(files, **columns, dt=dt, replicates=model == "equations" or bool(equations))
    sizes = {
        "states": states
        and (
            _numbers(states, "--states")
            if states.lstrip("-")[:1].isdigit()
            else [name.strip() for name in states.split(",")]
        ),
        "lags": lags,
        "input_lags": input_lags and _numbers(input_lags, "--input-lags"),
        "delays": delays and _numbers(delays, "--delays"),
        "kind": kind,
        "width": width,
        "degree": degree,
        "features": features or None,
        "stiffness": stiffness,
        "focus": focus,
        "epochs": epochs and _numbers(epochs, "--epochs"),
        "learning_rate": learning_rate and _numbers(learning_rate, "--learning-rate", float),
        "batch": batch,
        "alpha": alpha and _numbers(alpha, "--alpha", float),
        "depth": depth,
        "state_width": state_width,
        "state_depth": state_depth,
        "activation": activation,
        "points": points if points in (None, "data") else _numbers(points, "--points"),
        "stop_loss": stop_loss,
        "keep": keep,
        "scaled": scaled,
        "polish": polish,
        "weights": weights,
        "attempts": attempts,
        "implicit": implicit,
    }
    families = _families(model, {name: value for name, value in sizes.items() if value is not None})
    result = dynid.fit(
        data,
        dataclasses.replace(families[0], **{_WRITTEN[model]: equations}) if equations else families,
        validation=validation or None,
        start=earlier,
        hold=hold,
        seed=seed,
        progress=sys.stderr.isatty(),
    )
    if save:
        # A Ctrl-C that was meant for the training must not cost its result.
        with shielded():
            result.model.save(save)
    if save_equations:
        with atomic_writer(save_equations) as stream:
            stream.write(result.model.equations.encode())
    if as_json:
        print_json(result.to_dict())
        for note in result.notes:
            say(note)
    else:
        print(result)
    for path in filter(None, [save, save_equations]):
        say(f"Saved {path}")


def _numbers(text: str, option: str, kind: type = int) -> Any:
    try:
        numbers = [kind(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes {'whole ' * (kind is int)}numbers, not '{text}'.") from None
    return numbers[0] if len(numbers) == 1 else numbers


def _families(name: str, sizes: dict[str, Any]) -> Any:
    """The named family with these sizes. For auto, every family that has all of them."""
    from dynid._families.registry import AUTOMATIC, FAMILIES, family_named

    if name == "auto" and not sizes:
        return None
    candidates = list(AUTOMATIC) if name == "auto" else [family_named(name)]
    families = [family for family in candidates if set(sizes) <= _fields(family)]
    if isinstance(sizes.get("states"), list):
        families = [family for family in families if family is dynid.NeuralODE] or families
    if not families:
        given = ", ".join(_option(size) for size in sizes)
        offers = "; ".join(
            f"{family.name} takes {', '.join(map(_option, sorted(_fields(family))))}" for family in candidates
        )
        others = [family.name for family in FAMILIES.values() if set(sizes) <= _fields(family)]
        hint = f" Add --model {' or '.join(others)}." if others and name == "auto" else ""
        raise InputError(f"The model '{name}' cannot take {given}: {offers}.{hint}")
    return [family(**sizes) for family in families]


def _fields(family: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(family)} - _PYTHON_ONLY


def _option(size: str) -> str:
    return "--feature" if size == "features" else f"--{size.replace('_', '-')}"


def demo(
    name: Annotated[str, typer.Argument(help="type-a, type-b, nonlinear, lorenz or oscillator.")] = "nonlinear",
    out: Annotated[Path | None, typer.Option(metavar="IMAGE", help="The plot; dynid-demo-NAME.png by default.")] = None,
    seed: Seed = 0,
) -> None:
    """Fit a built-in simulated system from one noisy signal, and plot the result."""
    system = dynid.system(name)
    out = out or Path(f"dynid-demo-{system.name}.png")
    check_destination(out, [])
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"The plot '{out}' must end in .png, .svg or .pdf.")
    from dynid._report.demo import demonstrate

    print(demonstrate(system, out, seed=seed, progress=sys.stderr.isatty()))
    say(f"Wrote {out}")

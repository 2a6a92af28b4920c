"""Transfer functions in the user's units, and their named parameters."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Self, TypeVar

import numpy as np

from dynid._dynamics.paths import Paths
from dynid._errors import InputError
from dynid._language.syntax import suggestion
from dynid._model.parts import Parts
from dynid._model.records import Columns
from dynid._types import Floats

PartsT = TypeVar("PartsT", bound=Parts)
PROCESS = "process"
_FASTEST = 1e3
"""The largest pole, in steps of the training record, that `Paths` is sure to step accurately."""


@dataclass(frozen=True, eq=False)
class Transfer:
    """``numerator(s) / denominator(s) * exp(-dead_time * s)``. The coefficients begin with the highest power."""

    numerator: Floats
    denominator: Floats
    dead_time: float

    @property
    def poles(self) -> np.ndarray:
        return _by_size(np.roots(self.denominator))

    @property
    def zeros(self) -> np.ndarray:
        return _by_size(np.roots(self.numerator))

    @property
    def gain(self) -> float:
        """The steady change of the output for a unit step or, with an integrator, of its rate."""
        return float(self.numerator[-1] / _lowest(self.denominator))

    def named(self, family: str) -> dict[str, float]:
        poles = self.poles[self.poles != 0]
        if family == PROCESS:
            roots = {f"tau{number}": float(1 / abs(pole)) for number, pole in enumerate(poles, 1)}
        else:
            roots = _named_roots("pole", poles) | _named_roots("zero", self.zeros[self.zeros != 0])
        return {"gain": self.gain, **roots, "dead_time": self.dead_time}

    def with_named(self, values: Mapping[str, float]) -> Self:
        """The inverse of `named`."""
        polynomials = []
        for kind, old in [("zero", self.numerator), ("pole", self.denominator)]:
            polynomial = np.eye(1, len(old) - len(np.trim_zeros(old, "b")) + 1)[0]
            for name, value in values.items():
                if name.startswith("tau") and kind == "pole":
                    polynomial = np.polymul(polynomial, [value, 1])
                elif name.startswith(kind) and name.endswith("frequency"):
                    damping = values[name.replace("frequency", "damping")]
                    polynomial = np.polymul(polynomial, [value**-2, 2 * damping / value, 1])
                elif name.startswith(kind) and "_" not in name:
                    polynomial = np.polymul(polynomial, [-1 / value, 1])
            polynomials.append(polynomial)
        size = values["gain"] if self.numerator[-1] else _lowest(self.numerator) / _lowest(self.denominator)
        return type(self)(size * polynomials[0], polynomials[1], values["dead_time"])

    def __str__(self) -> str:
        def written(polynomial: Floats) -> str:
            powers = ["", " s", *(f" s^{power}" for power in range(2, len(polynomial)))][: len(polynomial)][::-1]
            terms = [f"{value:.4g}{power}" for value, power in zip(polynomial, powers, strict=True) if value]
            text = " + ".join(terms).replace("+ -", "- ") or "0"
            return f"({text})" if len(terms) > 1 or polynomial is self.denominator else text

        delay = f" exp(-{self.dead_time:.4g} s)" if self.dead_time else ""
        return f"{written(self.numerator)}{delay} / {written(self.denominator)}"


def _lowest(polynomial: Floats) -> float:
    return float(np.append(0, np.trim_zeros(polynomial, "b"))[-1])


def _by_size(roots: np.ndarray) -> np.ndarray:
    return roots[np.lexsort([-roots.imag, np.abs(roots)])]


def _named_roots(kind: str, roots: np.ndarray) -> dict[str, float]:
    named: dict[str, float] = {}
    for number, root in enumerate(roots[roots.imag >= 0], 1):
        pair = {"_frequency": abs(root), "_damping": -root.real / abs(root)}
        named |= {f"{kind}{number}{part}": float(v) for part, v in (pair if root.imag else {"": root.real}).items()}
    return named


def in_user_units(numerator: Floats, denominator: Floats, rate: float, unit: float, dead_time: float) -> Transfer:
    """From coefficients in ``s / rate``, constant first, and the `unit` of the output over that of the input."""
    top, bottom = (part / rate ** np.arange(len(part)) for part in (unit * numerator, denominator))
    lowest = _lowest(bottom[::-1])
    top = np.trim_zeros(top, "b") if top.any() else np.zeros(1)
    return Transfer(top[::-1] / lowest, bottom[::-1] / lowest, float(dead_time))


def path_name(name: str, pair: tuple[str, str], columns: Columns) -> str:
    """``gain``, or if there are several paths, ``gain[u]`` or ``gain[u->y]``."""
    if len(columns.outputs) > 1:
        return f"{name}[{pair[0]}->{pair[1]}]"
    return f"{name}[{pair[0]}]" if len(columns.inputs) > 1 else name


def transfers(model: Parts) -> dict[tuple[str, str], Transfer]:
    paths, stage, found = model.dynamics, model.stage, {}
    if not isinstance(paths, Paths) or stage.time_scale is None:
        raise AttributeError(f"A {model.family} model has no transfer functions. Fit dynid.TransferFunction.")
    blocks = paths.blocks
    for path, (span, (column, _), output) in enumerate(zip(paths.spans, stage.taps, paths.targets, strict=True)):
        denominator = np.append(blocks["denominator"][span], 1)
        numerator = np.append(blocks["numerator"][span], 0) + blocks["direct"][path] * denominator
        rate, unit = blocks["rate"][path] / stage.time_scale, stage.outputs.scale[output] / stage.inputs.scale[column]
        pair = model.columns.inputs[column], model.columns.outputs[output]
        found[pair] = in_user_units(numerator, denominator, rate, unit, stage.dead_times[path])
    return found


def transfer_parameters(model: Parts) -> dict[str, float]:
    return {
        path_name(name, pair, model.columns): value
        for pair, transfer in transfers(model).items()
        for name, value in transfer.named(model.family).items()
    }


def with_transfer_parameters(model: PartsT, changes: Mapping[str, float]) -> PartsT:
    """The output at the training record's first state stays as it was."""
    paths, stage, known = model.dynamics, model.stage, transfer_parameters(model)
    assert isinstance(paths, Paths) and stage.time_scale is not None
    for name, value in changes.items():
        if name not in known:
            raise InputError(
                f"The model has no parameter '{name}'.{suggestion(name, known)} It has {', '.join(known)}."
            )
        kind = name.partition("[")[0]
        positive, any_value = kind.startswith("tau") or kind.endswith("frequency"), kind == "gain" or "damping" in kind
        if not (isinstance(value, Real) and math.isfinite(value)) or (
            value < 0 if kind == "dead_time" else not (any_value or (float(value) > 0 if positive else value))
        ):
            raise InputError(f"'{name}' cannot be {value!r}. A time is positive, and a pole or zero is not 0.")
    blocks, dead_times = {name: block.copy() for name, block in paths.blocks.items()}, []
    starts, anchors = model.starts.copy(), model.noise.anchors.copy()
    for path, (span, (pair, old)) in enumerate(zip(paths.spans, transfers(model).items(), strict=True)):
        named = old.named(model.family)
        new = old.with_named({name: changes.get(path_name(name, pair, model.columns), v) for name, v in named.items()})
        if np.abs(new.poles).max() > 1.01 * max(_FASTEST / stage.time_scale, np.abs(old.poles).max()):
            raise InputError(
                f"A time constant below {stage.time_scale / _FASTEST:.3g} is too short for this model to run. "
                "Use that, or fit a model with fewer poles."
            )
        rate, size, output = blocks["rate"][path] / stage.time_scale, len(new.denominator), paths.targets[path]
        unit = stage.outputs.scale[output] / stage.inputs.scale[stage.taps[path][0]]
        top, bottom = (
            np.pad(p[::-1], (0, size - len(p))) * rate ** np.arange(size) for p in (new.numerator, new.denominator)
        )
        top, bottom = top / (unit * bottom[-1]), bottom / bottom[-1]
        shown = blocks["numerator"][span] + blocks["direct"][path] * blocks["denominator"][span]
        blocks["offset"][output] += shown @ starts[0, span]
        # States at rest stay at rest if they are scaled like the lowest coefficient.
        for states in (starts, anchors):
            states[:, span] *= _lowest(np.append(blocks["denominator"][span], 1)[::-1]) / _lowest(bottom[::-1])
        blocks["offset"][output] -= top[:-1] @ starts[0, span]
        blocks["denominator"][span], blocks["direct"][path] = bottom[:-1], top[-1]
        blocks["numerator"][span] = (top - top[-1] * bottom)[:-1]
        dead_times.append(float(new.dead_time))
    return model.replace(
        dynamics=paths.with_blocks(**blocks),
        stage=dataclasses.replace(stage, dead_times=tuple(dead_times)),
        starts=starts,
        noise=model.noise._replace(anchors=anchors),
    )

"""The families by name, from cheap to costly."""

from dynid._errors import InputError
from dynid._families.arx import ARX
from dynid._families.family import Family
from dynid._families.narx import NARX
from dynid._families.neural_ode import NeuralODE
from dynid._families.statespace import StateSpace

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (ARX, StateSpace, NARX, NeuralODE)}


def family_named(name: str) -> type[Family]:
    if name not in FAMILIES:
        raise InputError(f"There is no model '{name}'. Choose one of: auto, {', '.join(FAMILIES)}.")
    return FAMILIES[name]

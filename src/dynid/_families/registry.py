"""The families by name, from cheap to costly."""

from collections.abc import Sequence

from dynid._errors import InputError
from dynid._families.arx import ARX
from dynid._families.equations.family import Equations
from dynid._families.family import Family
from dynid._families.hidden_physics import HiddenPhysics
from dynid._families.narx import NARX
from dynid._families.neural_ode import NeuralODE
from dynid._families.neural_statespace import NeuralStateSpace
from dynid._families.sparse.family import SparseODE
from dynid._families.statespace import StateSpace
from dynid._families.transfer.family import ProcessModel, TransferFunction

AUTOMATIC: tuple[type[Family], ...] = (ARX, StateSpace, NARX, NeuralStateSpace, NeuralODE, ProcessModel)
"""Those that compete when none is named."""
_ON_REQUEST: tuple[type[Family], ...] = (TransferFunction, Equations, SparseODE, HiddenPhysics)
FAMILIES = {family.name: family for family in AUTOMATIC + _ON_REQUEST}


def is_automatic(families: Sequence[Family]) -> bool:
    """Whether these are just those that compete when none is named, with no size given."""
    return list(families) == [family() for family in AUTOMATIC]


def family_named(name: str) -> type[Family]:
    if name not in FAMILIES:
        raise InputError(f"There is no model '{name}'. Choose one of: auto, {', '.join(FAMILIES)}.")
    return FAMILIES[name]

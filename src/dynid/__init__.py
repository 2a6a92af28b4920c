"""System identification: from measured time series to a dynamical model that runs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dynid._assessment.compare import compare as compare
    from dynid._assessment.intervals import Parameter as Parameter
    from dynid._data.data import Data as Data
    from dynid._data.read import read as read
    from dynid._data.systems import system as system
    from dynid._dynamics.lifted import ARXCoefficients as ARXCoefficients
    from dynid._dynamics.lifted import arx_from_state_space as arx_from_state_space
    from dynid._dynamics.lifted import controllability_matrix as controllability_matrix
    from dynid._dynamics.lifted import markov_matrix as markov_matrix
    from dynid._dynamics.lifted import observability_matrix as observability_matrix
    from dynid._dynamics.lifted import state_space_from_arx as state_space_from_arx
    from dynid._errors import ComputationError as ComputationError
    from dynid._errors import DivergenceError as DivergenceError
    from dynid._errors import DynidError as DynidError
    from dynid._errors import InputError as InputError
    from dynid._families.arx import ARX as ARX
    from dynid._families.equations.family import Equations as Equations
    from dynid._families.hidden_physics import HiddenPhysics as HiddenPhysics
    from dynid._families.narx import NARX as NARX
    from dynid._families.neural_ode import NeuralODE as NeuralODE
    from dynid._families.neural_statespace import NeuralStateSpace as NeuralStateSpace
    from dynid._families.regressor_table import regressor_table as regressor_table
    from dynid._families.sparse.family import SparseODE as SparseODE
    from dynid._families.sparse.formulas import Formulas as Formulas
    from dynid._families.statespace import StateSpace as StateSpace
    from dynid._families.transfer.family import ProcessModel as ProcessModel
    from dynid._families.transfer.family import TransferFunction as TransferFunction
    from dynid._language.symbols import unknown as unknown
    from dynid._model.model import Model as Model
    from dynid._model.model import load as load
    from dynid._model.run import Run as Run
    from dynid._model.score import Score as Score
    from dynid._model.transfer import Transfer as Transfer
    from dynid._search.fit import fit as fit
    from dynid._search.result import Result as Result
    from dynid._solvers.loop import Status as Status

__version__ = "0.1.0"

# Names are imported on first use, so that reading a file or asking for help does not wait for JAX.
_HOMES = {
    "ARX": "_families.arx",
    "ARXCoefficients": "_dynamics.lifted",
    "ComputationError": "_errors",
    "Data": "_data.data",
    "DivergenceError": "_errors",
    "DynidError": "_errors",
    "Equations": "_families.equations.family",
    "Formulas": "_families.sparse.formulas",
    "HiddenPhysics": "_families.hidden_physics",
    "InputError": "_errors",
    "Model": "_model.model",
    "NARX": "_families.narx",
    "NeuralODE": "_families.neural_ode",
    "NeuralStateSpace": "_families.neural_statespace",
    "Parameter": "_assessment.intervals",
    "ProcessModel": "_families.transfer.family",
    "Result": "_search.result",
    "Run": "_model.run",
    "Score": "_model.score",
    "SparseODE": "_families.sparse.family",
    "StateSpace": "_families.statespace",
    "Status": "_solvers.loop",
    "Transfer": "_model.transfer",
    "TransferFunction": "_families.transfer.family",
    "arx_from_state_space": "_dynamics.lifted",
    "compare": "_assessment.compare",
    "controllability_matrix": "_dynamics.lifted",
    "fit": "_search.fit",
    "load": "_model.model",
    "markov_matrix": "_dynamics.lifted",
    "observability_matrix": "_dynamics.lifted",
    "read": "_data.read",
    "regressor_table": "_families.regressor_table",
    "state_space_from_arx": "_dynamics.lifted",
    "system": "_data.systems",
    "unknown": "_language.symbols",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dynid' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dynid.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Refusing a record that no model could be fitted to."""

import numpy as np

from dynid._data.data import Data
from dynid._errors import InputError

MIN_ROWS = 8
MAX_SIGNALS = 100


def check_fittable(data: Data) -> None:
    if not isinstance(data, Data):
        raise InputError(
            f"fit needs a dynid.Data, not a {type(data).__name__}. Make one with dynid.read(source, outputs=...)."
        )
    if not data.output_names:
        raise InputError("The record has no outputs to fit. Name at least one (-y, outputs=).")
    names = data.input_names + data.output_names
    if len(names) > MAX_SIGNALS:
        raise InputError(f"The record has {len(names)} signals, and a fit takes at most {MAX_SIGNALS}. Choose fewer.")
    columns = {name: data[name] for name in names}
    measured = {name: column[~np.isnan(column)] for name, column in columns.items()}
    for name, values in measured.items():
        if not len(values):
            raise InputError(f"The column '{name}' has no values. Fill it in, or leave it out.")
        if name in data.output_names and len(values) < MIN_ROWS:
            raise InputError(
                f"Too few rows: '{name}' has {len(values)} values, and a fit needs {MIN_ROWS}. Record for longer."
            )
    for name, values in measured.items():
        if np.ptp(values) <= 4 * np.spacing(np.abs(values).max()):
            remedy = (
                "rows where it varies"
                if name in data.output_names
                else "rows where it differs, such as those before a step"
            )
            raise InputError(
                f"The signal '{name}' is constant ({values[0]:g}) over all runs, so nothing can be learned about it. "
                f"Leave it out, or add {remedy}."
            )

"""Refusing a record that no model could be fitted to."""

import numpy as np

from dynid._data.data import Data
from dynid._errors import InputError

MIN_ROWS = 8
MAX_SIGNALS = 100


def check_record(data: Data) -> None:
    if not isinstance(data, Data):
        raise InputError(
            f"fit needs a dynid.Data, not a {type(data).__name__}. Make one with dynid.read(source, outputs=...)."
        )
    if not data.output_names:
        raise InputError("The record has no outputs to fit. Name at least one (-y, outputs=).")
    names = data.input_names + data.output_names
    if len(names) > MAX_SIGNALS:
        raise InputError(f"The record has {len(names)} signals, and a fit takes at most {MAX_SIGNALS}. Choose fewer.")
    for name in names:
        if np.isnan(data[name]).all():
            raise InputError(f"The column '{name}' has no values. Fill it in, or leave it out.")
    data.check_sentinels()


def check_informative(data: Data) -> None:
    """What a model needs beyond that, if its structure too must come from the record."""
    if any((np.diff(run.time) == 0).any() for run in data.experiments):
        raise InputError("The record has replicates, which only equations can be fitted to. Average them.")
    measured = {name: data[name][~np.isnan(data[name])] for name in data.input_names + data.output_names}
    for name, values in measured.items():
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

"""What running a model returns."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynid._data.data import Data
from dynid._data.write import write_csv
from dynid._errors import InputError
from dynid._model.score import Score
from dynid._types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Signals in the user's units, one row for each row of the record: ``run["y"]``.

    Attributes
    ----------
    names, values
        The signals, and their values [row, signal] with the experiments one after another.
    record
        The record that was run on.
    start
        Where the initial state came from, in words.
    score
        The error against the record's outputs, if it has any after the warm-up.
    notes
        What had to be assumed, one line each.
    """

    names: tuple[str, ...]
    values: Floats
    record: Data
    start: str
    score: Score | None = None
    notes: tuple[str, ...] = ()

    @property
    def time(self) -> Floats:
        return self.record.time[: len(self)]

    def __len__(self) -> int:
        return len(self.values)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Floats:
        if name not in self.names:
            raise InputError(f"This run has no signal '{name}'. Choose one of: {', '.join(self.names)}.")
        return self.values[:, self.names.index(name)]

    def __repr__(self) -> str:
        score = f"; {self.score}" if self.score else ""
        return f"Run({len(self)} rows of {', '.join(self.names)}; start: {self.start}{score})"

    def to_frame(self) -> Any:
        """A pandas frame of the time, the signals and, if there are several, the experiment."""
        import pandas as pd

        return pd.DataFrame(self._columns(self.time))

    def to_csv(self, path: str | os.PathLike[str] | None) -> None:
        """Write the same table, with the rows and time stamps of the record's source. None is standard output."""
        stamps, order = self.record.stamps, self.record.source_order
        columns = self._columns(self.time if stamps is None else stamps[: len(self)])
        if order is not None:
            columns = {name: column[order[order < len(self)]] for name, column in columns.items()}
        write_csv(path, columns)

    def _columns(self, time: Any) -> dict[str, Any]:
        columns = {self._unused(self.record.time_name or "t"): time} | {name: self[name] for name in self.names}
        runs = self.record.experiments
        if len(runs) > 1:
            labels = np.repeat([run.name for run in runs], [len(run) for run in runs])
            columns[self._unused(self.record.experiment_name or "experiment")] = labels[: len(self)]
        return columns

    def _unused(self, name: str) -> str:
        return self._unused(f"{name}_") if name in self.names else name

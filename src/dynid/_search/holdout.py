"""Setting rows aside to judge models on."""

from collections.abc import Sequence

import numpy as np

from dynid._data.data import Experiment
from dynid._dynamics.scaling import Scaling
from dynid._dynamics.stage import measured_rows
from dynid._families.judge import Judge

PARTS = 4
"""One of this many parts of a record is held out."""
_MIN_ROWS = 40
_SETTLED = 0.15
_MAX_WARMUP = 2000


def judge_on(experiments: Sequence[Experiment], units: Scaling, *, held_out: bool) -> Judge | None:
    """A judge that warms up on the first rows of each experiment. None if no measured row is left to score."""
    runs, warmups = [], []
    for run in experiments:
        measured = measured_rows(run.outputs)
        if len(measured) > 1:
            count = min(max(50, len(measured) // 20), max(len(measured) // 4, min(len(measured) // 2, 4)), _MAX_WARMUP)
            runs.append(run.rows(0, measured[-1] + 1))
            warmups.append(int(measured[count - 1]) + 1)
    return Judge(runs, warmups, units, held_out) if runs else None


def hold_out(
    experiments: Sequence[Experiment], inputs: Scaling, outputs: Scaling, part: int = PARTS - 1
) -> tuple[list[Experiment], Judge] | None:
    """The rows to fit, and a judge on one `part`: whole experiments if there are enough, else a block of each.

    None if the rows to fit would not represent the record.
    """
    if len(experiments) >= PARTS:
        # The last part is not the last experiment, which in a sweep of conditions would be an extreme.
        held = experiments[(part - 1) % PARTS :: PARTS]
        train, judge = [run for run in experiments if run not in held], judge_on(held, outputs, held_out=True)
    else:
        train, blocks, warmups = [], [], []
        for run in experiments:
            measured = measured_rows(run.outputs)
            if len(measured) < _MIN_ROWS:
                train.append(run)
                continue
            rows = np.array_split(measured, PARTS)[part]
            first, last = int(rows[0]), int(rows[-1]) + 1
            train += [
                piece for piece in (run.rows(0, first), run.rows(last, None)) if len(measured_rows(piece.outputs))
            ]
            # The warm-up lies in the rows before, where there are any, so that the whole block is scored.
            before = measured[measured < first][-min(max(128, len(measured) // 10), _MAX_WARMUP) :]
            blocks.append(run.rows(int(before[0]) if len(before) else first, last))
            warmups.append(first - int(before[0]) if len(before) else int(rows[min(len(rows) // 4, 50)]) - first)
        judge = Judge(blocks, warmups, outputs) if blocks else None
        # A response that has settled tests nothing: any model that stays put would pass.
        if judge and part == PARTS - 1 and judge.baseline(None) < _SETTLED:
            return None
    if judge is None or any(np.isnan(run.inputs).all(axis=0).any() for run in [*train, *judge.experiments]):
        return None
    signals = np.concatenate([np.hstack([inputs.standardise(r.inputs), outputs.standardise(r.outputs)]) for r in train])
    moving = np.fmax.reduce(signals) - np.fmin.reduce(signals) > 0.3
    return (train, judge) if moving.all() else None

"""Whether rival equations agree on what the hidden states are."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from dynid._families.sparse.fit import TermFit
from dynid._families.sparse.wording import Wording

_SAME = 0.98
"""The correlation of two states that differ by a fifth of their spread, once scale and offset are taken out."""


def agreement(finalists: Sequence[TermFit], wording: Wording) -> dict[str, Literal["up-to-scale", "arbitrary"]]:
    """For each state of the first finalist whose coordinates the search was free to choose."""
    best, *rivals = finalists

    def shared(state: int, rival: TermFit) -> bool:
        theirs = rival.signals[:, : rival.gauge.states].T
        return bool((np.abs(np.corrcoef(best.signals[:, state], theirs)[0, 1:]) > _SAME).any())

    return {
        name: "up-to-scale" if all(shared(state, rival) for rival in rivals) else "arbitrary"
        for name, state in zip(wording.equations, wording.places, strict=True)
        if state in best.gauge.loose
    }

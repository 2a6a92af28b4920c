"""The states of a field whose first states are the measured signals, given by their number or their names."""

from collections.abc import Sequence

from dynid._errors import InputError
from dynid._families.sizes import check_size
from dynid._model.parts import unnamed_states
from dynid._model.records import Columns


def check_states(states: int | Sequence[str] | None, columns: Columns, what: str, most: int) -> int | None:
    """How many states were asked for, if they suit the record."""
    outputs = columns.outputs
    if isinstance(states, Sequence):
        if len({*states}) < len(states) or {*states} & {*columns.inputs} or {*outputs} - {*states}:
            raise InputError(
                f"The states {list(states)} must differ from each other and from the inputs, and include "
                f"every output ({', '.join(outputs)})."
            )
    elif states is not None and states < len(outputs):
        raise InputError(f"Each of the {len(outputs)} outputs is a state of {what}, so states={states} is too few.")
    check_size(f"The number of outputs of {what}", len(outputs), 1, most)
    return len(states) if isinstance(states, Sequence) else states


def hidden_names(states: int | Sequence[str] | None, count: int, columns: Columns) -> tuple[str, ...]:
    """The names of the unmeasured ones among `count` states."""
    if isinstance(states, Sequence):
        return tuple(name for name in states if name not in columns.outputs)
    return unnamed_states(count - len(columns.outputs), columns.outputs + columns.inputs)

"""From a state-space model to its exact ARX model, and back.

The plant is ``x[k+1] = A x[k] + B u[k]`` and ``y[k] = C x[k] + D u[k]``, with n states, m inputs and r outputs.
`past` counts the earlier rows that predict ``y[k]``: those from ``k - past`` to ``k - 1``, stacked oldest first.
"""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dynid._errors import InputError
from dynid._types import Floats

_MAX_ENTRIES = 25_000_000
_RANK = 1e-12


class ARXCoefficients(NamedTuple):
    """``y[k] = Σ outputs[i] y[k-past+i] + Σ inputs[i] u[k-past+i] + feedthrough u[k]``.

    The shapes are [past, r, r], [past, r, m] and [r, m], and the oldest lag comes first.
    """

    outputs: Floats
    inputs: Floats
    feedthrough: Floats


def observability_matrix(A: Any, C: Any, *, past: int) -> Floats:
    """``O = [C; C A; ...; C A^(past-1)]``, which gives the stacked outputs from the oldest state."""
    A, _, C, _ = _system(A, None, C, None, past)
    return np.vstack(_powers(C, A, past))


def controllability_matrix(A: Any, B: Any, *, past: int) -> Floats:
    """``K = [A^(past-1) B, ..., A B, B]``, so that ``x[k] = A^past x[k-past] + K (stacked inputs)``."""
    A, B, _, _ = _system(A, B, None, None, past)
    return np.vstack(_powers(B.T, A.T, past)[::-1]).T


def markov_matrix(A: Any, B: Any, C: Any, D: Any = None, *, past: int) -> Floats:
    """M in ``stacked outputs = O x[k-past] + M (stacked inputs)``: D on the diagonal, ``C A^i B`` below it."""
    A, B, C, D = _system(A, B, C, D, past)
    responses = np.array([D, *(row @ B for row in _powers(C, A, past)[:-1]), np.zeros_like(D)])
    age = np.subtract.outer(np.arange(past), np.arange(past))
    return responses[np.where(age >= 0, age, -1)].transpose(0, 2, 1, 3).reshape(past * len(C), -1)


def arx_from_state_space(A: Any, B: Any, C: Any, D: Any = None, *, past: int) -> ARXCoefficients:
    """The ARX model with exactly the plant's outputs: ``y[k] = C A^past O⁺ (Y - M U) + C K U + D u[k]``.

    Where `past` is longer than it needs to be, there are many, and this is one with small output coefficients.

    Raises
    ------
    InputError
        If the plant is unobservable, or if `past` rows are too few to tell its state.
    """
    A, B, C, D = _system(A, B, C, D, past)
    n, (r, m) = len(A), D.shape
    if not r:
        raise InputError("C has no rows, and an ARX model needs at least one output.")
    rows = _powers(C, A, past + 1)
    stacked, row_sizes, column_sizes = _balanced(np.vstack(rows[:-1]), r)
    if np.linalg.matrix_rank(stacked, rtol=_RANK) < n:
        ranks = [
            np.linalg.matrix_rank(_balanced(np.vstack(_powers(C, A, p)), r)[0], rtol=_RANK) for p in range(1, n + 1)
        ]
        if max(ranks) < n or ranks.index(n) < past:
            raise InputError(
                f"The system is unobservable: its outputs show only {min(max(ranks), n - 1)} of its {n} states, "
                "however long the past. Remove the states that they do not show, or add an output."
            )
        raise InputError(
            f"past={past} is too short to tell the system's {n} states. Use at least {ranks.index(n) + 1}."
        )
    on_outputs = (rows[-1] / column_sizes) @ np.linalg.pinv(stacked, rtol=0) / row_sizes
    on_inputs = C @ controllability_matrix(A, B, past=past) - on_outputs @ markov_matrix(A, B, C, D, past=past)
    return ARXCoefficients(
        on_outputs.reshape(r, past, r).swapaxes(0, 1), on_inputs.reshape(r, past, m).swapaxes(0, 1), D
    )


def state_space_from_arx(outputs: Any, inputs: Any, feedthrough: Any = None) -> tuple[Floats, Floats, Floats, Floats]:
    """``A, B, C, D`` of an ARX model, given as in `ARXCoefficients` or, for single signals, as two lists.

    It is the observer form, with ``past * r`` states. That is minimal for one output and the shortest past.
    """
    Y, U = (_array(value, name) for value, name in [(outputs, "outputs"), (inputs, "inputs")])
    Y, U = (lags[:, None, None] if lags.ndim == 1 else lags for lags in (Y, U))
    if Y.ndim != 3 or U.ndim != 3 or Y.shape[:2] != U.shape[:2] or Y.shape[1] != Y.shape[2] or not Y.size:
        raise InputError(f"The coefficients have shapes {Y.shape} and {U.shape}. Give [past, r, r] and [past, r, m].")
    past, r, m = U.shape
    _check_entries((past * r) ** 2)
    D = _feedthrough(feedthrough, (r, m))
    A = np.eye(past * r, k=r)
    A[:, :r] = np.concatenate(Y[::-1])
    return A, np.concatenate((U + Y @ D)[::-1]), np.eye(r, past * r), D


def _powers(first: Floats, A: Floats, count: int) -> list[Floats]:
    rows = [first]
    with np.errstate(all="ignore"):
        while len(rows) < count:
            rows.append(rows[-1] @ A)
    if not np.isfinite(rows[-1]).all():
        raise InputError(f"The powers of A overflow within {count} steps. Choose a shorter past.")
    return rows


def _balanced(stacked: Floats, outputs: int) -> tuple[Floats, Floats, Floats]:
    """The matrix with the units of the outputs and the states taken out, and the sizes of its rows and columns."""
    rows, columns = np.ones(len(stacked)), np.ones(stacked.shape[1])
    for _ in range(3):
        sizes = np.abs(stacked / columns).reshape(-1, outputs, len(columns)).max(axis=(0, 2))
        rows = np.resize(np.where(sizes > 0, sizes, 1.0), len(rows))
        sizes = np.abs(stacked / rows[:, None]).max(axis=0)
        columns = np.where(sizes > 0, sizes, 1.0)
    return stacked / rows[:, None] / columns, rows, columns


def _array(value: Any, name: str) -> Floats:
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds a value that is not finite.")
    return array


def _feedthrough(value: Any, shape: tuple[int, int]) -> Floats:
    D = np.atleast_2d(_array(0.0 if value is None else value, "D"))
    if D.shape != shape and (D.size > 1 or D.any()):
        raise InputError(f"D has the shape {D.shape}, and there are {shape[0]} outputs and {shape[1]} inputs.")
    return D if D.shape == shape else np.zeros(shape)


def _check_entries(count: int) -> None:
    if count > _MAX_ENTRIES:
        raise InputError(
            f"That matrix would have {count:,} entries, and the limit is {_MAX_ENTRIES:,}. Shorten the past."
        )


def _system(A: Any, B: Any, C: Any, D: Any, past: int) -> tuple[Floats, Floats, Floats, Floats]:
    """The four matrices, checked. A vector B is one input, a vector C is one output, and None is none."""
    if isinstance(past, bool) or not isinstance(past, Integral) or past < 1:
        raise InputError(f"past must be a whole number of at least 1, not {past!r}.")
    A = np.atleast_2d(_array(A, "A"))
    n = len(A)
    if A.shape != (n, n) or not n:
        raise InputError(f"A must be square, and has the shape {A.shape}.")
    B = np.zeros((n, 0)) if B is None else np.atleast_2d(_array(B, "B").T).T
    C = np.zeros((0, n)) if C is None else np.atleast_2d(_array(C, "C"))
    if B.shape[:-1] != (n,) or C.shape[1:] != (n,):
        raise InputError(f"A has {n} states, so B needs {n} rows and C {n} columns. They are {B.shape} and {C.shape}.")
    _check_entries(int(past) * max(len(C), 1) * max(int(past) * B.shape[1], n, 100))
    return A, B, C, _feedthrough(D, (len(C), B.shape[1]))

"""Gradient descent in a compiled loop, for the two methods that are published with it."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynid._dynamics.interface import Array
from dynid._errors import InputError
from dynid._solvers.loop import Status
from dynid._types import Floats

MAX_EPOCHS = 5_000_000
EPOCHS_AT_ONCE = 100
"""Between two returns to Python, where progress is shown and Ctrl-C is heard."""
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": ""}
"""Together they take a third off an epoch of small networks."""

Losses = dict[str, Array]


class Objective(NamedTuple):
    """What to descend on. Equal objectives share their compiled code.

    Attributes
    ----------
    losses
        ``losses(parameters, constants, batch)``: the ``"total"`` to lower, and any of its parts.
    monitors
        ``monitors(parameters, constants)``: more values to record after each epoch.
    optimiser
        An Optax optimiser, which brings its own rate. None is Adam.
    """

    losses: Callable[[Any, Any, Any], Losses]
    monitors: Callable[[Any, Any], Losses] | None = None
    optimiser: Any = None


@dataclass(frozen=True, eq=False)
class Descent:
    """The parameters after some epochs, and the losses of each epoch in chunks."""

    parameters: Any
    chunks: tuple[Mapping[str, Floats], ...] = ()
    epochs: int = 0
    status: Status = Status.ITERATION_LIMIT

    @property
    def loss(self) -> float:
        return float(self.chunks[-1]["total"][-1])

    @property
    def history(self) -> dict[str, Floats]:
        return joined(*self.chunks)


def joined(*histories: Mapping[str, Floats]) -> dict[str, Floats]:
    """Loss histories end to end. A loss that is absent from one was zero there."""
    histories = tuple(filter(None, histories))
    names = dict.fromkeys(name for history in histories for name in history)
    return {
        name: np.concatenate([part.get(name, np.zeros(len(part["total"]))) for part in histories], dtype=float)
        for name in names
    }


def staged_rates(epochs: Any, rates: Any) -> Floats:
    """The learning rate of each epoch, from one number or one for each stage."""
    counts, values = (list(np.atleast_1d(np.array(given, object))) for given in (epochs, rates))
    if not counts or not all(isinstance(n, int | np.integer) and n >= 0 for n in counts) or sum(counts) > MAX_EPOCHS:
        raise InputError(f"epochs must be whole numbers from 0 that add up to at most {MAX_EPOCHS:,}, not {epochs!r}.")
    if not all(isinstance(rate, Real) and 0 < float(rate) < math.inf for rate in values):
        raise InputError(f"learning_rate must be above 0, not {rates!r}.")
    if len(values) not in (1, len(counts)):
        raise InputError(
            f"There are {len(values)} learning rates for {len(counts)} stages of epochs. Give one rate, or as many "
            "numbers of epochs as rates."
        )
    return np.repeat(np.broadcast_to(np.array(values, float), len(counts)), counts)


def descend(
    objective: Objective,
    parameters: Any,
    constants: Any,
    batches: Callable[[int], Any],
    rates: Floats,
    *,
    stop_loss: float | None = None,
    observe: Callable[[Descent], Any] = lambda _: None,
) -> Descent:
    """Run one epoch for each of `rates`, in the precision of `parameters`.

    ``batches(n)`` gives arrays [n epochs, batch, ...]. `observe` sees each chunk of epochs, and stops the descent by
    returning a true value. After Ctrl-C or an overflow, the last whole chunk is kept.
    """
    kept, dtype = Descent(parameters), jax.tree.leaves(parameters)[0].dtype
    if not len(rates):
        return kept
    run, constants = _compiled(objective), jax.device_put(constants)
    state, stop = _optimiser(objective).init(parameters), dtype.type(-np.inf if stop_loss is None else stop_loss)
    try:
        batch = batches(EPOCHS_AT_ONCE)
        while kept.epochs < len(rates) and kept.status is Status.ITERATION_LIMIT:
            part = rates[kept.epochs : kept.epochs + EPOCHS_AT_ONCE]
            chunk = np.resize(part, EPOCHS_AT_ONCE).astype(dtype)
            done, parameters, state, losses = run(kept.parameters, state, constants, batch, chunk, len(part), stop)
            # XLA is still at work here.
            batch = batches(EPOCHS_AT_ONCE)
            losses = {name: np.asarray(values)[: int(done)] for name, values in losses.items()}
            if not all(np.isfinite(values).all() for values in jax.tree.leaves((losses, parameters))):
                return Descent(kept.parameters, kept.chunks, kept.epochs, Status.DIVERGED)
            status = Status.REACHED_LOSS if losses["total"][-1] <= stop else Status.ITERATION_LIMIT
            kept = Descent(parameters, (*kept.chunks, losses), kept.epochs + int(done), status)
            if observe(kept) and status is Status.ITERATION_LIMIT:
                return Descent(kept.parameters, kept.chunks, kept.epochs, Status.INTERRUPTED)
    except KeyboardInterrupt:
        if not kept.epochs:
            raise
        return Descent(kept.parameters, kept.chunks, kept.epochs, Status.INTERRUPTED)
    return kept


def _optimiser(objective: Objective) -> Any:
    import optax

    # Keras's epsilon, since both methods were published with it. The rate is applied afterwards.
    given = optax.adam(1.0, eps=1e-7) if objective.optimiser is None else objective.optimiser
    return optax.with_extra_args_support(given)


@functools.lru_cache(16)
def _compiled(objective: Objective) -> Callable[..., Any]:
    optimiser = _optimiser(objective)

    def epoch(parameters: Any, state: Any, constants: Any, batches: Any, rate: Array) -> Any:
        def step(carry: Any, batch: Any) -> Any:
            def total(parameters: Any) -> tuple[Array, Losses]:
                losses = objective.losses(parameters, constants, batch)
                return losses["total"], losses

            (value, losses), gradient = jax.value_and_grad(total, has_aux=True)(carry[0])
            updates, state = optimiser.update(
                gradient, carry[1], carry[0], value=value, grad=gradient, value_fn=lambda at: total(at)[0]
            )
            return (jax.tree.map(lambda old, change: old + rate * change, carry[0], updates), state), losses

        (parameters, state), losses = jax.lax.scan(step, (parameters, state), batches)
        losses = {name: values.mean() for name, values in losses.items()}
        return parameters, state, losses | (objective.monitors(parameters, constants) if objective.monitors else {})

    def run(parameters: Any, state: Any, constants: Any, batches: Any, rates: Array, count: Array, stop: Array) -> Any:
        def at(index: Any, parameters: Any, state: Any) -> Any:
            return epoch(parameters, state, constants, jax.tree.map(lambda part: part[index], batches), rates[index])

        def body(carry: Any) -> Any:
            done, (parameters, state, losses) = carry[0], at(*carry[:3])
            return done + 1, parameters, state, {name: carry[3][name].at[done].set(losses[name]) for name in losses}

        def going(carry: Any) -> Array:
            return (carry[0] < count) & ~(carry[3]["total"][carry[0] - 1] <= stop)

        names = jax.eval_shape(at, 0, parameters, state)[2]
        blank = {name: jnp.full(len(rates), jnp.nan, rates.dtype) for name in names}
        return jax.lax.while_loop(going, body, (0, parameters, state, blank))

    return jax.jit(run, compiler_options=_known_options())


@functools.cache
def _known_options() -> dict[str, Any]:
    """XLA renames its options from time to time, and refuses those that it does not know."""
    try:
        jax.jit(lambda x: x, compiler_options=_CPU_OPTIONS).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS

"""The deep hidden physics recipe as a plain jitted Adam loop: the fixed baseline for timings.

    python benchmarks/adam_recipe.py data.csv STATES WIDTH DEPTH EPOCHS

Two tanh networks (time to states, states to derivatives), 1,000 Latin-hypercube collocation points drawn
afresh each epoch, and single precision, which is the default of the paper's TensorFlow. Three-state systems
also feed the pairwise products of the states to the second network, and drop the learning rate tenfold after
100,000 epochs. Do not tune this file: figures are comparable only while it stays as it is.
"""

import itertools
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

COLLOCATION_POINTS = 1000


def network(key, sizes):
    glorot = jax.nn.initializers.glorot_normal()
    keys = jax.random.split(key, len(sizes) - 1)
    return [(glorot(k, shape), jnp.zeros(shape[1])) for k, shape in zip(keys, itertools.pairwise(sizes), strict=True)]


def apply(layers, z):
    for weight, bias in layers[:-1]:
        z = jnp.tanh(z @ weight + bias)
    return z @ layers[-1][0] + layers[-1][1]


def main(path, states, width, depth, epochs):
    table = np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.float32)
    times, measured = table[:, :1], table[:, 1:] / table[:, 1:].std(axis=0)
    products = states == 3

    def loss(networks, key):
        state_network, dynamics_network = networks
        strata = jnp.arange(COLLOCATION_POINTS) + jax.random.uniform(key, (COLLOCATION_POINTS,))
        points = (times[-1, 0] * strata / COLLOCATION_POINTS)[:, None]
        x, slope = jax.jvp(lambda t: apply(state_network, t), (points,), (jnp.ones_like(points),))
        candidates = jnp.hstack([x, x * jnp.roll(x, -1, axis=1)]) if products else x
        misfit = apply(state_network, times)[:, : measured.shape[1]] - measured
        return (misfit**2).mean(0).sum() + ((slope - apply(dynamics_network, candidates)) ** 2).mean(0).sum()

    @jax.jit
    def step(networks, mean, square, epoch):
        value, gradient = jax.value_and_grad(loss)(networks, jax.random.fold_in(jax.random.key(0), epoch))
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradient)
        rate = jnp.where(epoch > 100_000, 1e-4, 1e-3) * jnp.sqrt(1 - 0.999**epoch) / (1 - 0.9**epoch)
        networks = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-7), networks, mean, square)
        return networks, mean, square, value

    first, second = jax.random.split(jax.random.key(1))
    networks = (
        network(first, [1, width, width, states]),
        network(second, [states * (1 + products), *[width] * depth, states]),
    )
    mean = square = jax.tree.map(jnp.zeros_like, networks)
    jax.block_until_ready(step(networks, mean, square, 1))
    started = time.perf_counter()
    for epoch in range(1, epochs + 1):
        networks, mean, square, value = step(networks, mean, square, epoch)
    print(json.dumps({"loss": float(value), "loop_seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

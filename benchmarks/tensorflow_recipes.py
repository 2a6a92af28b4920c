"""The two founding methods in the tools that they were published in. Runs in an environment with TensorFlow.

    python benchmarks/tensorflow_recipes.py hidden-physics data.csv WIDTH DEPTH EPOCHS
    python benchmarks/tensorflow_recipes.py arx train.csv validation.csv test.csv

The first takes the time derivative in both ways that TensorFlow offers.
"""

import json
import sys
import time

import keras
import numpy as np
import tensorflow as tf

POINTS = 1000


def network(arguments, width, depth, results):
    hidden = [keras.layers.Dense(width, activation=tf.sin) for _ in range(depth)]
    return keras.Sequential([keras.Input((arguments,)), *hidden, keras.layers.Dense(results)])


def backward_slopes(state_network, points):
    x = state_network(points)
    return x, tf.concat([tf.gradients(state, points)[0] for state in tf.unstack(x, axis=1)], 1)


def forward_slopes(state_network, points):
    with tf.autodiff.ForwardAccumulator(points, tf.ones_like(points)) as accumulator:
        x = state_network(points)
    return x, accumulator.jvp(x)


def epoch_seconds(table, width, depth, epochs, slopes_of):
    times, measured = table[:, :1] / table[-1, 0] * 2 - 1, table[:, 1:] / table[:, 1:].std(axis=0)
    states = measured.shape[1]
    products = states == 3
    state_network, dynamics_network = (
        network(1, width, 2, states),
        network(states * (1 + products), width, depth, states),
    )
    variables = state_network.trainable_variables + dynamics_network.trainable_variables
    optimiser = keras.optimizers.Adam(1e-3)

    @tf.function
    def step():
        points = 2 * (tf.range(POINTS, dtype=tf.float32) + tf.random.uniform((POINTS,)))[:, None] / POINTS - 1
        with tf.GradientTape() as tape:
            x, slopes = slopes_of(state_network, points)
            candidates = tf.concat([x, x * tf.roll(x, -1, 1)], 1) if products else x
            loss = tf.reduce_sum(tf.reduce_mean((state_network(times) - measured) ** 2, 0))
            loss += tf.reduce_sum(tf.reduce_mean((slopes - dynamics_network(candidates)) ** 2, 0))
        optimiser.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    for _ in range(20):
        step()
    started = time.perf_counter()
    for _ in range(epochs):
        loss = step()
    float(loss)
    return (time.perf_counter() - started) / epochs


def hidden_physics(path, *sizes):
    table = np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.float32)
    return {mode.__name__: epoch_seconds(table, *map(int, sizes), mode) for mode in (backward_slopes, forward_slopes)}


def arx(*paths):
    """Each file holds the regressors, and the target in its last column."""
    train, validation, test = ((t[:, :-1], t[:, -1:]) for t in (np.loadtxt(path, delimiter=",") for path in paths))
    started = time.perf_counter()
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, use_bias=False), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    model.fit(*train, epochs=1000, batch_size=20, validation_data=validation, verbose=0)
    seconds = time.perf_counter() - started
    error = np.linalg.norm(model.predict(test[0], verbose=0) - test[1]) / np.linalg.norm(test[1])
    return {"seconds": seconds, "percent": 100 * float(error)}


if __name__ == "__main__":
    print(json.dumps({"hidden-physics": hidden_physics, "arx": arx}[sys.argv[1]](*sys.argv[2:])))

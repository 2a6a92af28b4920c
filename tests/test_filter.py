import numpy as np
import pytest

from dynid._dynamics.linear import Linear
from dynid._dynamics.noise import Noise
from dynid._dynamics.stage import Track
from dynid._inference.filter import _first_guess, predict_one_step, smooth

pytestmark = pytest.mark.usefixtures("float64")
ROWS = 150


@pytest.fixture(params=["correlated", "singular"])
def case(request):
    """A random system, and its states and outputs as affine maps of one standard normal vector."""
    random = np.random.default_rng(0)
    system = 0.4 * random.normal(size=(5, 4))
    dynamics = Linear(states=3, inputs=1, outputs=2).with_blocks(system=system, bias=random.normal(size=5))
    sources = 5 if request.param == "correlated" else 2
    noise = Noise(*(random.normal(size=shape) for shape in [(3, sources), (2, sources), (20, 3)]))
    u, y = random.normal(size=(ROWS, 1)), random.normal(size=(ROWS, 2))
    y[random.uniform(size=y.shape) < 0.3] = np.nan
    track = Track(u, y, np.zeros(u.shape, bool), np.arange(ROWS))
    mean, root = _first_guess(dynamics, noise, track)
    x, states, outputs = np.column_stack([root, np.zeros((3, ROWS * sources)), mean]), [], []
    for row in range(ROWS):
        both = system[:, :3] @ x
        both[:, -1] += system[:, 3] * u[row] + dynamics.blocks["bias"]
        both[:, 3 + row * sources : 3 + (row + 1) * sources] += np.vstack([noise.process, noise.measurement])
        states.append(x)
        outputs.append(both[3:])
        x = both[:3]
    return dynamics, noise, track, np.array(states), np.array(outputs)


def conditional_mean(states, outputs, y):
    seen = outputs[: len(y)][~np.isnan(y)]
    return states @ np.append(np.linalg.lstsq(seen[:, :-1], y[~np.isnan(y)] - seen[:, -1])[0], 1)


def test_the_smoother_is_the_conditional_mean(case):
    dynamics, noise, track, states, outputs = case
    expected = conditional_mean(states, outputs, track.outputs)
    np.testing.assert_allclose(smooth(dynamics, noise, track).states, expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("row", [1, 64, 100])
def test_the_filter_is_the_conditional_mean_given_the_past(case, row):
    dynamics, noise, track, states, outputs = case
    expected = conditional_mean(states[row], outputs, track.outputs[:row])
    np.testing.assert_allclose(predict_one_step(dynamics, noise, track, 1).states[row], expected, atol=1e-6, rtol=1e-6)

"""Equations on measured records, judged on a withheld signal or on unseen rows."""

import time

import numpy as np
from common import Row

import dynid

CIRCUIT = """
x' = s*(y - x)
y' = r*x - c*y - k*x*z + e
z' = m*x*y - b*z + f
"""
EPIDEMIC = """
S' = -beta*S*I/N
I' = beta*S*I/N - gamma*I
N = 763
S(0) = N - I(0)
in_bed = I
R0 = beta/gamma
beta, gamma in [0, inf]
noise in_bed: poisson
"""
PENDULUM = """
c = cos(theta1 - theta2)
s = sin(theta1 - theta2)
torque1 = g1*sin(theta1) - a1*s*omega2^2 - d1*omega1 + d2*a1/a2*(omega2 - omega1)
torque2 = g2*sin(theta2) + a2*s*omega1^2 - d2*(omega2 - omega1)
theta1' = omega1
theta2' = omega2
omega1' = (torque1 - a1*c*torque2)/(1 - a1*a2*c^2)
omega2' = (torque2 - a2*c*torque1)/(1 - a1*a2*c^2)
"""
CIRCUIT_ROWS = 4000


def _rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


def _fitted(data, text):
    """The result, and a remark with its time and parameters."""
    started = time.process_time()
    result = dynid.fit(data, dynid.Equations(text))
    listed = "; ".join(f"{name} = {value}" for name, value in result.parameters.items() if "(0)" not in name)
    return result, f"{time.process_time() - started:.0f} s; {listed}"


def circuit(folder):
    record = dynid.read(folder / "lorenz_circuit" / "data.csv", outputs=["x", "z"])

    def rows(part, **signals):
        return dynid.Data({name: values[part] for name, values in signals.items()}, time=record.time[part])

    x, z, seen, unseen = record["x"], record["z"], slice(CIRCUIT_ROWS), slice(CIRCUIT_ROWS, 3 * CIRCUIT_ROWS)
    spread = z[unseen].std()
    result, remark = _fitted(rows(seen, x=x, z=z), CIRCUIT)
    found = result.model.estimate_states(rows(unseen, x=x, z=np.full(len(z), np.nan)))["z"]
    yield Row(
        "circuit, fitted to x and z", "z from x, raw, of its spread", _rms(found - z[unseen]) / spread, None, remark
    )
    for horizon in (25, 100):
        error = result.model.predict(rows(unseen, x=x, z=z), horizon=horizon).score.relative
        yield Row("circuit, fitted to x and z", f"{horizon}-step error, of the spread", error, None)

    result, remark = _fitted(rows(seen, x=x), CIRCUIT)
    case = f"circuit, fitted to x (z is {result.states['z']})"
    found = result.model.estimate_states(rows(unseen, x=x))["z"]
    yield Row(case, "z from x, raw, of its spread", _rms(found - z[unseen]) / spread, None, remark)
    line = np.polyfit(result.model.estimate_states(rows(seen, x=x))["z"], z[seen], 1)
    aligned = _rms(np.polyval(line, found) - z[unseen]) / spread
    yield Row(case, "z from x, aligned, of its spread", aligned, None, "scale and offset from the training rows")


def influenza(folder):
    record = dynid.read(folder / "flu_1978_school" / "data.csv", outputs="in_bed", time="day")
    for days in (5, 6, 7, 8, 10):
        seen = dynid.Data({"in_bed": record["in_bed"][:days]}, time=record.time[:days])
        result, remark = _fitted(seen, EPIDEMIC)
        forecast, truth = result.model.simulate(record, initial="fitted")["in_bed"][days:], record["in_bed"][days:]
        remark = f"repeating the last day: {_rms(truth - seen['in_bed'][-1]):.0f}; {remark}"
        yield Row(
            f"influenza, first {days} days", "free run on the others (pupils)", _rms(forecast - truth), None, remark
        )
    result, remark = _fitted(record, EPIDEMIC)
    yield Row("influenza, all 14 days", "free run on the same (pupils)", result.score.rmse["in_bed"], None, remark)


def double_pendulum(folder):
    train, test = (folder / "double_pendulum" / f"{part}.csv" for part in ("train", "test"))
    result, remark = _fitted(dynid.read(train, outputs=["theta1", "theta2"]), PENDULUM)
    angles, speeds = dynid.read(test, outputs=["theta1", "theta2"]), dynid.read(test, outputs=["omega1", "omega2"])
    states = result.model.estimate_states(angles)
    for angle, speed in zip(angles.output_names, speeds.output_names, strict=True):
        differenced = _rms(np.gradient(angles[angle], angles.time) - speeds[speed])
        note = f"spread {speeds[speed].std():.3g}; central differences {differenced:.2g}"
        yield Row(
            "double pendulum", f"{speed} on the test, raw (rad/s)", _rms(states[speed] - speeds[speed]), None, note
        )
    for name, error in result.model.simulate(angles, warmup=500).score.rmse.items():
        yield Row("double pendulum", f"{name}, test free run (rad)", error, None, f"spread {angles[name].std():.3g}")
    yield Row("double pendulum", "training error, of the spread", result.score.relative, None, remark)


MEASURED = [circuit, influenza, double_pendulum]

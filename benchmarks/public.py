"""The default fit on the public input-output benchmarks, through the command line and by their scoring rules."""

import tempfile
from pathlib import Path

import numpy as np
from common import Row, command

import dynid

SEEDS = range(3)
LIMIT = 900
RECORDS = {
    # training files, warm-up, unit, its size, and the target on each test file
    "silverbox": (
        ["train"],
        50,
        "mV",
        1e-3,
        {"test_multisine": 0.25, "test_arrow_full": 0.45, "test_arrow_no_extrapolation": 0.25},
    ),
    "wiener_hammerstein": (["train"], 50, "mV", 1e-3, {"test": 0.24}),
    "cascaded_tanks": (["train"], 50, "V", 1.0, {"test": 0.33}),
    "emps": (["train"], 20, "mm", 1e-3, {"test": 4.5}),
    "ced": (["train_low", "train_high"], 10, "V", 1.0, {"test_low": 0.115, "test_high": 0.08}),
}


def scored(data, record, seed):
    """The family chosen, the seconds of the whole command, and the error on each test file."""
    trains, warmup, _, size, targets = RECORDS[record]
    with tempfile.TemporaryDirectory() as folder:
        model, files = Path(folder) / "model.dynid", [data / record / f"{name}.csv" for name in trains]
        fitted, seconds = command("fit", *files, "-u", "u", "-y", "y", "--seed", seed, "--save", model)
        runs = [command("simulate", model, data / record / f"{test}.csv", "--warmup", warmup)[0] for test in targets]
    return fitted["model"], seconds, [run["score"]["rmse"]["y"] / size for run in runs]


def defaults(data):
    for record, (_, _, unit, _, targets) in RECORDS.items():
        families, seconds, errors = zip(*(scored(data, record, seed) for seed in SEEDS), strict=True)
        for (test, target), each in zip(targets.items(), np.transpose(errors), strict=True):
            measure = f"free-run RMSE ({unit}), median"
            yield Row(f"{record}, {test}", measure, np.median(each), target, f"worst seed {max(each):.4g}")
        yield Row(record, "longest fit (s)", max(seconds), LIMIT, f"chose {', '.join(dict.fromkeys(families))}")


OTHERS = {
    "gas_furnace": (["u"], ["y"]),
    "tclab": (["Q1", "Q2"], ["T1", "T2"]),
    "daisy_hair_dryer": (["u"], ["y"]),
    "daisy_ball_and_beam": (["u"], ["y"]),
    "daisy_cd_player_arm": (["u1", "u2"], ["y1", "y2"]),
    "daisy_cstr": (["u"], ["y1", "y2"]),
    "daisy_glass_furnace": (["u1", "u2", "u3"], [f"y{number}" for number in range(1, 7)]),
}
FAMILIES = ("arx", "statespace", "process", "narx", "neural-statespace")


def second_half(data, record, family):
    """The free-run error over the spread of the first half, and the family that was fitted."""
    inputs, outputs = OTHERS[record]
    whole = dynid.read(data / record / "data.csv", inputs=inputs, outputs=outputs)
    middle = len(whole) // 2
    train, test = (whole.with_experiments([whole.experiments[0].rows(*span)]) for span in [(0, middle), (middle, None)])
    try:
        model = dynid.fit(train, family).model
        return model.simulate(test, warmup=min(50, len(test) // 4)).score.relative, model.family
    except dynid.DynidError:
        return np.inf, family


def other_records(data):
    for record in OTHERS:
        error, chosen = second_half(data, record, None)
        best, family = min(second_half(data, record, family) for family in FAMILIES)
        remark = f"{chosen} {error:.3g}; {family} {best:.3g}"
        yield Row(record, "default over the best family", error / best, 1.05, remark)

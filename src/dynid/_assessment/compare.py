"""Several models on one record."""

from collections.abc import Sequence
from typing import Any

from dynid._errors import DivergenceError, InputError
from dynid._model.initial import default_warmup
from dynid._model.model import Model
from dynid._model.score import Score


def compare(
    models: Sequence[Model], data: Any, *, warmup: int | None = None, horizon: int | None = None
) -> list[Score | DivergenceError]:
    """Each model's score on the same rows of `data`, or the error that says where it diverged.

    The runs are free unless a `horizon` is given. The default `warmup` is the longest that any model asks for.
    """
    arranged = [model.columns.arrange(data) for model in models]
    if warmup is None:
        runs = [(model, run) for model, (_, experiments) in zip(models, arranged, strict=True) for run in experiments]
        longest = max((default_warmup(model, model.stage.track(run)) for model, run in runs), default=0)
        warmup = min([longest, *(len(run) - 1 for _, run in runs)])
    scores: list[Score | DivergenceError] = []
    for model, (record, _) in zip(models, arranged, strict=True):
        try:
            run = (
                model.simulate(record, warmup=warmup)
                if horizon is None
                else model.predict(record, horizon=horizon, warmup=warmup or None)
            )
        except DivergenceError as error:
            scores.append(error)
            continue
        if run.score is None:
            raise InputError(
                f"The record has no values of {', '.join(model.outputs)} after the warm-up to compare with. Add them."
            )
        scores.append(run.score)
    return scores

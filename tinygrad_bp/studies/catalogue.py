"""The studies, by name."""

from collections.abc import Iterable
from concurrent.futures import Executor

from .failures import FORGETTING, LOCAL_MINIMA, PARALYSIS
from .splitting import ERROR_SPLITTING
from .steps import MOMENTUM, SECOND_ORDER, STEP_SIZE
from .study import Outcome, Study
from .units import CROSS_ENTROPY, GAIN, SYMMETRIC
from .width import WIDTH

STUDIES: dict[str, Study] = {
    study.name: study
    for study in [
        MOMENTUM,
        SYMMETRIC,
        GAIN,
        STEP_SIZE,
        PARALYSIS,
        LOCAL_MINIMA,
        FORGETTING,
        CROSS_ENTROPY,
        SECOND_ORDER,
        ERROR_SPLITTING,
        WIDTH,
    ]
}


def run(name: str, seeds: int | Iterable[int] | None = None, executor: Executor | None = None) -> Outcome:
    """Run one of `STUDIES`, with its own number of seeds unless given one. Print the outcome, or plot it."""
    if name not in STUDIES:
        raise ValueError(f"There is no study named {name!r}. The studies are {', '.join(STUDIES)}.")
    return STUDIES[name].run(seeds, executor)

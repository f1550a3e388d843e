"""Run one function for every combination of settings and seeds, here or on any executor."""

import copy
import itertools
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..engine.tensor import Tensor
from ..engine.value import Value
from ..ops.mode import VALUE_LEVEL, changed
from ..train.prediction import whole_number
from ..train.snapshots import seeded
from .results import Results
from .summary import describe
from .trials import Row

Grid = Mapping[str, Any] | Iterable[Mapping[str, Any]]


class TrialError(RuntimeError):
    """A trial raised. `__cause__` is its exception, and `results` holds the trials that finished."""

    results: Results


def sweep(
    trial: Callable[..., Any],
    grid: Grid | None = None,
    seeds: int | Iterable[int] = 10,
    executor: Executor | None = None,
) -> Results:
    """Call `trial(seed, **settings)` for each combination of settings and each seed, and collect the results.

    trial     returns a dict of measurements, or one value, which is named "result"
    grid      a dict of lists, for every combination of them, or a list of dicts; None gives plain restarts
    seeds     how many, counted from 0, or the seeds themselves; every combination gets the same ones
    executor  any `concurrent.futures` executor, such as a process pool or Dask's `client.get_executor()`

    Each trial starts from `tb.manual_seed(seed)` and gets its own copy of the settings, so the results do not
    depend on where or in what order it runs. Ctrl-C returns the finished trials, with a warning.
    """
    if not callable(trial):
        raise TypeError(f"trial must be a function of (seed, **settings), but got {trial!r:.60}.")
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            f"executor must be a running executor, such as ProcessPoolExecutor(4), but got {executor!r:.60}."
        )
    if get_executor := getattr(executor, "get_executor", None):  # a Dask client, whose futures are its own
        executor = get_executor()
    combinations, chosen = _combinations(grid), _seeds(seeds)
    trials = [_Trial(trial, seed, settings) for settings in combinations for seed in chosen]
    finished: dict[int, Row] = {}

    def results() -> Results:
        groups: list[list[Row]] = [[] for _ in combinations]
        for number, measured in sorted(finished.items()):
            settings, seed = trials[number].settings, trials[number].seed
            groups[number // len(chosen)].append({**settings, "seed": seed, **measured})
        return Results(list(zip(combinations, groups)), planned=len(trials))

    try:
        if executor is None:
            for number, one in enumerate(trials):
                with _blaming(one):
                    finished[number] = one.run()
        else:
            _distribute(trials, executor, finished)
    except KeyboardInterrupt:
        warnings.warn(
            f"The sweep was interrupted after {len(finished)} of {len(trials)} trials.", RuntimeWarning, 2
        )
    except TrialError as error:
        error.results = results()
        raise
    return results()


@dataclass(frozen=True, eq=False)
class _Trial:
    """One call. It travels as a single object, so an executor cannot take a setting for its own option."""

    function: Callable[..., Any]
    seed: int
    settings: Row

    def run(self) -> Row:
        settings = copy.deepcopy(self.settings)  # as another process would get them
        with _heeding_ctrl_c(), seeded(self.seed), changed(lowest_level=VALUE_LEVEL):  # even under no_grad
            returned = self.function(self.seed, **settings)
        if returned is None:
            raise TypeError("it returned None, where a number or a dict of measurements was expected")
        measured = returned if isinstance(returned, Mapping) else {"result": returned}
        if taken := [name for name in measured if name == "seed" or name in settings]:
            raise ValueError(
                f"it returned {taken[0]!r}, which each row has already. Rename it or leave it out"
            )
        return {name: _plain(value) for name, value in measured.items()}


def _plain(value: Any) -> Any:
    """Numbers and arrays in place of graphs, which would otherwise be kept or sent between processes."""
    if isinstance(value, Value):
        return value.data
    value = value.numpy() if isinstance(value, Tensor) else value
    return value.item() if getattr(value, "shape", None) == () else value


def _distribute(trials: list[_Trial], executor: Executor, finished: dict[int, Row]) -> None:
    numbers: dict[Future[Row], int] = {}
    try:
        for number, one in enumerate(trials):
            with _blaming(one):
                numbers[executor.submit(_Trial.run, one)] = number
        for future in as_completed(numbers):
            with _blaming(trials[numbers[future]]):
                finished[numbers[future]] = future.result()
    finally:
        for future, number in numbers.items():
            if not future.cancel() and future.done() and future.exception() is None:
                finished[number] = future.result()


@contextmanager
def _blaming(trial: _Trial) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        which = describe({**trial.settings, "seed": trial.seed})
        raise TrialError(f"The trial with {which} failed. {type(error).__name__}: {error}") from error


@contextmanager
def _heeding_ctrl_c() -> Iterator[None]:
    """`fit` answers Ctrl-C by returning early. A trial cut short so must not pass for a whole one."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    interruptions = []

    def note(number: int, frame: Any) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt:
            interruptions.append(number)
            raise

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if interruptions:
            raise KeyboardInterrupt


def _combinations(grid: Grid | None) -> list[Row]:
    if grid is None or isinstance(grid, Mapping):
        axes = {name: _choices(name, values) for name, values in (grid or {}).items()}
        combinations: list[Any] = [dict(zip(axes, values)) for values in itertools.product(*axes.values())]
    else:
        combinations = list(grid) if isinstance(grid, Iterable) else []
    if not combinations or not all(isinstance(settings, Mapping) for settings in combinations):
        raise ValueError(
            f'grid must be a dict of lists, such as {{"lr": [0.1, 1.0]}}, or a list of dicts, but got '
            f"{grid!r:.60}. Give a number of restarts as seeds=."
        )
    if any("seed" in settings for settings in combinations):
        raise ValueError('"seed" cannot be a setting of the grid. Pass its values as seeds=.')
    return [dict(settings) for settings in combinations]


def _choices(name: str, values: Any) -> list[Any]:
    listed = isinstance(values, Iterable) and not isinstance(values, (str, bytes, Mapping))
    if not listed or not (choices := list(values)):
        raise ValueError(
            f"grid[{name!r}] must list at least one value to try, but is {values!r:.60}. "
            "Put a single value in a list too."
        )
    return choices


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds, 1)))
    chosen = [whole_number("Each seed", seed, 0) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"seeds must be a count, or a list of different seeds, but got {chosen!r:.60}.")
    return chosen

"""`tb.compile`: decides, on each call, whether to replay a program, record one or just run the function."""

import functools
import sys
import threading
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..engine.tensor import Tensor
from ..engine.tree import flatten, flatten_like, unflatten
from ..engine.value import Value
from ..ops.mode import TENSOR_LEVEL, current
from .guards import Guard
from .reach import TooMuchState
from .recorder import Recorder
from .recording import Recording
from .replay import DECLINED, Replay
from .signature import Call, describe, summary

MAX_RECORDINGS = 32  # in a row, before it stops trying; each `EARNED` compiled steps forgive one
EARNED = 10
MAX_SIGNATURES = 64  # the oldest are dropped
MAX_VARIANTS = 4  # programs per signature, for train and eval modes and the like
MAX_DISTURBED = 12  # recordings in a row during which another thread may have drawn a random number


class _Signature:
    """What is known about calls with one kind of arguments."""

    def __init__(self, call: Call) -> None:
        self.text = summary(call)
        self.objects = call.objects  # kept alive, because the key holds their ids
        self.replays: list[Replay] = []
        self.pending: list[Recording] = []  # first recordings, which await their seconds
        self.eager: str | None = None
        self.disturbed: list[Hashable] = []  # the latest recordings, if a shared generator moved in each

    def may_be_innocent(self, recording: Recording) -> bool:
        """Whether another thread may have moved the generator. A library that draws does so every time."""
        self.disturbed.append(recording.key())
        alike = self.disturbed[-1] == self.disturbed[0]
        return threading.active_count() > 1 and alike and len(self.disturbed) < MAX_DISTURBED


class _Cache(threading.local):
    """Each thread records for itself, so it has its own temporaries and random numbers. Code is shared."""

    def __init__(self) -> None:
        self.signatures: dict[Hashable, _Signature] = {}
        self.recordings = 0
        self.eager: str | None = None


class Compiled:
    """A function that gives its eager results from machine code. See `compile`."""

    def __init__(self, function: Callable[..., Any], quiet: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"compile needs a function, but got {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.quiet = quiet
        self.retrace()

    def retrace(self) -> None:
        """Forget every recording, in every thread."""
        self._cache = _Cache()
        self._warned: set[str] = set()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current.mode
        if mode.recorder is not None or mode.observer is not None:  # part of a larger recording, or a check
            return self.function(*args, **kwargs)
        if mode.transforms:
            self._warn("it is called inside a transform; compile the transformed function instead")
            return self.function(*args, **kwargs)
        call = describe(args, kwargs)
        signature = self._cache.signatures.get((call.key, mode.lowest_level > TENSOR_LEVEL))
        if signature is not None:
            for replay in signature.replays:
                try:
                    if replay.guard.holds() and (result := replay(call)) is not DECLINED:
                        return result
                except Exception:
                    if not replay.guard.reach.catches:
                        raise
                    return self.function(*args, **kwargs)  # nothing was changed, and it may handle the error
        if self._may_record(call):
            return self._record(call, Recorder())
        return self.function(*args, **kwargs)

    def scan(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function once per leading index of its array arguments, and stack the results.

        Once compiled, the loop runs in machine code. Arguments with no axes are passed to every step.
        """
        stacked = [np.asarray(arg) if _is_table(arg) else arg for arg in args]
        leaves, structure = flatten((tuple(stacked), kwargs))
        lengths = {len(leaf) for leaf in leaves if _has_rows(leaf)}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(
                "scan needs arrays whose leading axes have one length, of at least 1, but the lengths are "
                f"{sorted(lengths)}. Stack the batches along axis 0."
            )
        count = lengths.pop()
        part = lambda index: unflatten(
            structure, [leaf[index] if _has_rows(leaf) else leaf for leaf in leaves]
        )
        results: list[Any] = []
        for row in range(count):
            row_args, row_kwargs = part(row)
            for replay in self._replays(describe(row_args, row_kwargs)):
                rest = describe(*part(slice(row, None)))
                if all(
                    _has_rows(tensor) and not tensor.requires_grad
                    for tensor in leaves
                    if isinstance(tensor, Tensor)
                ):
                    arrays = [a if a.ndim else np.full(count - row, a) for a in rest.arrays]
                    tail = replay.scan(rest._replace(arrays=arrays), count - row)
                    if tail is not DECLINED:
                        return _joined(results, tail) if results else tail
            results.append(self(*row_args, **row_kwargs))
        return _joined(results)

    def prepare(self, *args: Any, **kwargs: Any) -> bool:
        """Record and compile for these arguments, leaving tensors and gradients as they are.

        Returns whether such a call will run compiled.
        """
        call = describe(args, kwargs)
        recorders: list[Recorder] = []
        try:
            while not self._replays(call) and _is_plain_mode() and self._may_record(call):
                if len(recorders) == 2 * MAX_DISTURBED:
                    break
                recorders.append(Recorder())
                self._record(call, recorders[-1])
        finally:
            for recorder in reversed(recorders):
                recorder.undo()
        return bool(self._replays(call))

    def report(self) -> str:
        """What ran natively, on NumPy or eagerly in this thread, and why."""
        cache = self._cache
        lines = []
        for signature in cache.signatures.values():
            for replay in signature.replays:
                lines.append(
                    f"{signature.text}: compiled, {replay.calls:,} steps; {replay.executable.describe()}"
                )
            if signature.eager is not None:
                lines.append(f"{signature.text}: eager, because {signature.eager}")
            elif signature.pending and not signature.replays:
                lines.append(f"{signature.text}: recorded once; the next call compiles it")
        if cache.eager is not None:
            lines.append(f"other calls: eager, because {cache.eager}")
        lines += [
            f"some calls: eager, because {why}" for why in self._warned if not any(why in x for x in lines)
        ]
        return "\n".join(lines) or "not called yet"

    def _signature(self, call: Call) -> _Signature:
        signatures = self._cache.signatures
        key = call.key, current.mode.lowest_level > TENSOR_LEVEL
        if key not in signatures:
            if len(signatures) == MAX_SIGNATURES:
                del signatures[next(iter(signatures))]
            signatures[key] = _Signature(call)
        return signatures[key]

    def _replays(self, call: Call) -> list[Replay]:
        if not _is_plain_mode():
            return []
        return [replay for replay in self._signature(call).replays if replay.guard.holds()]

    def _may_record(self, call: Call) -> bool:
        cache = self._cache
        if cache.eager is not None:
            return False
        signature = self._signature(call)
        if signature.eager is not None:
            return False
        earned = (
            sum(replay.calls for known in cache.signatures.values() for replay in known.replays) // EARNED
        )
        if cache.recordings - earned >= MAX_RECORDINGS:
            guards = [each.guard for each in signature.pending] + [each.guard for each in signature.replays]
            cause = (
                guards and guards[0].what_changed()
            ) or "the shapes, integers or objects among its arguments"
            cache.eager = f"it was recorded {cache.recordings} times, after changes to {cause}"
            self._warn(cache.eager)
            return False
        return True

    def _record(self, call: Call, recorder: Recorder) -> Any:
        signature = self._signature(call)
        self._cache.recordings += 1
        earlier = [recording for recording in signature.pending if recording.guard.holds()]
        try:
            before = earlier[0].guard if earlier else Guard(self.function, *call.objects)
        except TooMuchState as error:
            signature.eager = str(error)
            self._warn(signature.eager)
            return call.made_on(self.function, call.leaves)
        draws = before.random_states()
        recording = Recording(self.function, call, recorder, before.values)
        result = vars(recording).pop("result")
        reason = recording.failure
        if reason is None and before.random_states() != draws:
            if not before.reach.names_randomness and signature.may_be_innocent(recording):
                return result
            reason = "it draws from NumPy's or Python's generator; use tb.rand, tb.randn or tb.randint"
        if reason is None:
            signature.disturbed.clear()
            reason = self._advance(signature, call, earlier, recording, before)
        if reason is not None:
            signature.eager = reason
            signature.pending.clear()
            self._warn(reason)
        return result

    def _advance(
        self, signature: _Signature, call: Call, earlier: list[Recording], recording: Recording, before: Guard
    ) -> str | None:
        """Compile if this recording confirms an earlier one. Returns the reason to stay eager, if any."""
        try:
            recording.watch(before if before.holds() else Guard(self.function, *call.objects))
        except TooMuchState as error:
            return str(error)
        first = next((other for other in earlier if other.found_empty == recording.found_empty), None)
        signature.pending = [other for other in signature.pending if other is not first]
        if first is not None and first.key() == recording.key():
            if place := before.carried_over():
                return (
                    f"it changes and reads {place}, which compiled calls would leave as it is. Keep that in "
                    "a tensor, or pass it as an argument"
                )
            recording.confirm(first)
            self._retire(signature.replays[MAX_VARIANTS - 1 :])
            signature.replays = [Replay(recording, call), *signature.replays[: MAX_VARIANTS - 1]]
        elif first is None or recording.follows_set_up(first):
            signature.pending = [recording, *signature.pending[: MAX_VARIANTS - 1]]
        else:
            return (
                "two calls did different things. A number or array that it computes in Python changes from "
                "call to call; keep that in a tensor, or pass it as an argument"
            )
        return None

    def _retire(self, replays: list[Replay]) -> None:
        self._cache.recordings = max(
            0, self._cache.recordings - sum(replay.calls for replay in replays) // EARNED
        )

    def _warn(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            if not self.quiet:
                name = getattr(self, "__name__", type(self.function).__name__)
                warnings.warn(f"{name} runs eagerly, because {reason}.", RuntimeWarning, stacklevel=4)

    def guarded(self) -> list[Any]:
        return [self.function]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """Copies and pickles hold the function alone, and record afresh."""
        holder = sys.modules.get(getattr(self, "__module__", ""))
        if getattr(holder, getattr(self, "__qualname__", ""), None) is self:
            return self.__qualname__
        return Compiled, (self.function, self.quiet)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', self.function)}>"


class _Method:
    """A compiled method, bound to its object."""

    def __init__(self, compiled: Compiled, instance: Any) -> None:
        self.compiled, self.instance = compiled, instance
        self.scan = types.MethodType(compiled.scan, instance)
        self.prepare = types.MethodType(compiled.prepare, instance)
        self.report, self.retrace = compiled.report, compiled.retrace

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(self.instance, *args, **kwargs)

    def guarded(self) -> list[Any]:
        return [self.compiled, self.instance]


def compile(function: Callable[..., Any] | None = None, *, quiet: bool = False) -> Any:
    """Make a function of arrays and tensors run as machine code, with its eager results and effects.

    The first two calls for each kind of arguments run eagerly and are recorded. A function that cannot be
    replayed stays eager, with one warning that names the cause (none if `quiet`). The result has `.scan`,
    `.prepare`, `.report` and `.retrace`.
    """
    return functools.partial(compile, quiet=quiet) if function is None else Compiled(function, quiet)


def _is_plain_mode() -> bool:
    mode = current.mode
    return mode.recorder is None and mode.observer is None and not mode.transforms


def _has_rows(leaf: Any) -> bool:
    return isinstance(leaf, (np.ndarray, Tensor)) and leaf.ndim > 0


def _is_table(arg: Any) -> bool:
    """A list of numbers or of lists, as opposed to a list of arrays, which is a tree."""
    return isinstance(arg, (list, range)) and len(arg) > 0 and isinstance(arg[0], (list, int, float))


def _joined(results: list[Any], tail: Any = DECLINED) -> Any:
    """The results of single steps stacked, followed by those of a native scan."""
    structure = flatten(results[0])[1]
    columns = zip(*[flatten_like(structure, result, "Each step's result") for result in results])
    stacks = [np.stack([x.data if isinstance(x, Value) else x for x in column]) for column in columns]
    if tail is not DECLINED:
        stacks = [
            np.concatenate(pair) for pair in zip(stacks, flatten_like(structure, tail, "Each step's result"))
        ]
    return unflatten(structure, stacks)

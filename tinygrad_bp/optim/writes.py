"""Finding out which tensors a function changes, such as running statistics, so that it can be undone."""

from collections.abc import Iterable
from typing import Any

from ..engine.storage import Storage, snapshot
from ..engine.tensor import Tensor


class WriteLog:
    """Stands where the compiler's recorder would. `before` has what each tensor that was written to held."""

    active = False  # no program is being recorded

    def __init__(self, exempt: Iterable[Any]) -> None:
        self.before: dict[Storage, Any] = {}
        self.exempt = set(map(id, exempt))

    def created(self, storage: Storage) -> None:
        self.exempt.add(id(storage))

    def read(self, storage: Storage, value: Any) -> Any:
        return value

    def write(self, storage: Storage, value: Any) -> Any:
        if isinstance(storage, Tensor) and id(storage) not in self.exempt and storage not in self.before:
            self.before[storage] = snapshot(storage._value)
        return value

    def lend(self, storage: Storage) -> Any:
        buffer = self.write(storage, storage.own())
        storage._lent = True
        return buffer

    def give_up(self, reason: str) -> None:
        pass

    def rebound(self, tensor: Tensor) -> None:
        pass

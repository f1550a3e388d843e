"""Notices when the Python state that a function can reach has changed, so that it must be recorded anew."""

import ctypes
import random
from collections.abc import Iterable, Iterator
from gc import get_referents
from operator import attrgetter
from typing import Any

import numpy as np

from ..engine.storage import same_bits
from ..engine.tensor import Tensor
from ..engine.value import Value
from .program import frozen
from .reach import ATOMS, Reach

_node = attrgetter("_node")
_GRAPH = Tensor, Value
_ITEMS = tuple.__basicsize__  # where a tuple's pointers start


class Guard:
    """What some roots could reach at one moment. A tensor's values are inputs, and are not watched.

    `holds` runs before every compiled step, so it lists what all the watched places refer to in a few calls
    into C, and compares the addresses as one string: 1.5 us for 120 references, against 7 one by one.
    """

    def __init__(self, *roots: Any) -> None:
        self.reach = reach = Reach(roots)
        self.values, self.tensors = reach.values, reach.tensors
        self.containers = tuple([container for _, container in reach.containers])
        self.dicts = [keys for _, keys in reach.dicts]
        self.readers = [read for _, read in reach.readers]
        self.contents = self._contents_by_place()
        self.nodes = list(map(_node, self.tensors))
        self._remember_addresses()

    def also_watch(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = list(dict.fromkeys([*self.tensors, *tensors]))
        self.nodes = list(map(_node, self.tensors))

    def _references(self) -> tuple[Any, ...]:
        references = get_referents(*self.containers)
        for keys in self.dicts:
            references += keys
        for read in self.readers:
            references.append(read())
        return tuple(references)

    def _remember_addresses(self) -> None:
        self.references = self._references()  # kept alive, so that no address is reused
        self.memory_at = (ctypes.c_char * (len(self.references) * tuple.__itemsize__)).from_address
        self.addresses = self.memory_at(id(self.references) + _ITEMS).raw

    def holds(self) -> bool:
        now = self._references()
        if len(now) != len(self.references) or self.memory_at(id(now) + _ITEMS).raw != self.addresses:
            if self.what_changed() is not None:
                return False
            self._remember_addresses()  # only numbers were replaced, by equal ones
            return True
        if self.reach.arrays and self._changed_array() is not None:
            return False
        return list(map(_node, self.tensors)) == self.nodes

    def what_changed(self) -> str | None:
        for label, _ in self._changed_places():
            return label
        if list(map(_node, self.tensors)) != self.nodes:
            return "a tensor's requires_grad or graph"
        return self._changed_array()

    def carried_over(self) -> str | None:
        """Python state that has changed and that the code consults, such as the step count of a schedule.

        Replays would leave it standing still. A count or a log that is only added to does no harm, and
        tensors are followed by the recorder.
        """
        reach = self.reach
        objects = {label for label, _, _ in reach.attributes}
        changes = [change for change in self._changed_places() if change[0] not in objects]
        for label, now, before in reach.attributes:
            changes += [(f"{label}.{key}", [now[key]]) for key in now if not _same(now[key], before.get(key))]
        labels = [label for label, new in changes if not new or not all(isinstance(x, _GRAPH) for x in new)]
        labels += filter(None, [self._changed_array(), *reach.iterators * ("next" in reach.consulted)])
        return next((label for label in labels if label.rpartition(".")[2] in reach.consulted), None)

    def _changed_places(self) -> Iterator[tuple[str, list[Any]]]:
        """The label of each, with the entries that were replaced; none if its length has changed."""
        for (label, now), (_, before) in zip(self._contents_by_place(), self.contents):
            if len(now) != len(before):
                yield label, []
            elif new := [x for x, old in zip(now, before) if not _same(x, old)]:
                yield label, new

    def _contents_by_place(self) -> list[tuple[str, list[Any]]]:
        return [
            *[(label, get_referents(container)) for label, container in self.reach.containers],
            *[(label, list(keys)) for label, keys in self.reach.dicts],
            *[(label, [read()]) for label, read in self.reach.readers],
        ]

    def _changed_array(self) -> str | None:
        changed = (
            label for label, array, copy in self.reach.arrays if not same_bits(np.asarray(array), copy)
        )
        return next(changed, None)

    def random_states(self) -> Any:
        """The states of NumPy's and Python's generators, to tell whether a call drew from one."""
        states: list[Any] = [np.random.get_state(legacy=False), hash(random.getstate())]
        for generator in self.reach.generators:
            if isinstance(generator, np.random.Generator):
                states.append(generator.bit_generator.state)
            elif isinstance(generator, np.random.RandomState):
                states.append(generator.get_state(legacy=False))
            elif not isinstance(generator, random.SystemRandom):
                states.append(hash(generator.getstate()))
        return frozen(states)


def _same(a: Any, b: Any) -> bool:
    if type(a) is tuple is type(b):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, ATOMS) and frozen(a) == frozen(b))

"""Gives every buffer a home: a slot where that is safe, and otherwise a reused place in the arena."""

import bisect
from collections import defaultdict

from .fusion import Group, Launch
from .loops import Loop, Store
from .machine import Machine
from .views import Buffer, View, ceil_div

ALIGNMENT = 64


def write_to_slots(launches: list[Launch], results: dict[int, View], machine: Machine) -> list[Launch]:
    """Compute each result straight into its slot, or else add a final copy.

    No slot is written until nothing can fail, so that an error leaves the state as it was, nor while its old
    value is still to be read.
    """
    safe_from = max([at + 1 for at, launch in enumerate(launches) if launch.may_fail], default=0)
    first_write: dict[Buffer, int] = {}
    last_read: dict[int, int] = {}
    for at, launch in enumerate(launches):
        for view in launch.views:
            if view.buffer.slot is None:
                first_write.setdefault(view.buffer, at)
            else:
                last_read[view.buffer.slot] = at
    direct, copies = {}, []
    for slot, result in results.items():
        at, read = first_write[result.buffer], last_read.get(slot, -1)
        if at >= safe_from and (
            read < at or (read == at and _updates_in_place(launches[at], slot, result.buffer))
        ):
            direct[result.buffer] = slot
        else:
            group = Group(result.shape)
            target = result._replace(buffer=Buffer(result.buffer.size, result.buffer.dtype, slot))
            group.stores.append(Store(group.load(result), group.pointer(target)))
            copies.append(group.launch(machine))
    for buffer, slot in direct.items():
        buffer.slot = slot
    return launches + copies


def _updates_in_place(launch: Launch, slot: int, buffer: Buffer) -> bool:
    """Whether the loop reads each element of the slot only at the point where it writes that element."""
    loop = launch.kernel
    if not isinstance(loop, Loop) or loop.is_transposition():
        return False
    if any(step.name == "gather" for step in loop.instructions):
        return False
    if any(store.how != "set" and launch.views[store.pointer].buffer is buffer for store in loop.stores):
        return False
    return len({view[1:] for view in launch.views if view.buffer is buffer or view.buffer.slot == slot}) == 1


def arena_size(launches: list[Launch], status: Buffer) -> int:
    """Set the offset of each buffer that has no slot. A temporary's place is reused after its last use."""
    last_use = {
        view.buffer: at
        for at, launch in enumerate(launches)
        for view in launch.views
        if view.buffer.slot is None
    }
    rounded = lambda buffer: ceil_div(buffer.nbytes, ALIGNMENT) * ALIGNMENT
    size = 0
    placed = {}
    for buffer in dict.fromkeys([status, *[buffer for buffer in last_use if buffer.contents is not None]]):
        buffer.offset, placed[buffer] = size, 0
        size += rounded(buffer)
    free: list[tuple[int, int]] = []  # (bytes, offset), in order
    released = defaultdict(list)
    for at, launch in enumerate(launches):
        for view in launch.views:
            buffer = view.buffer
            if buffer.slot is None and buffer not in placed:
                fit = bisect.bisect_left(free, (rounded(buffer), 0))
                if fit < len(free) and free[fit][0] <= 2 * rounded(buffer):
                    placed[buffer], buffer.offset = free.pop(fit)
                else:
                    placed[buffer], buffer.offset = rounded(buffer), size
                    size += rounded(buffer)
                released[last_use[buffer]].append(buffer)
        for buffer in released.pop(at, ()):
            bisect.insort(free, (placed[buffer], buffer.offset))
    return size

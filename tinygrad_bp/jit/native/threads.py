"""Helper threads for large kernels. They spin in native code while there is work about, and then exit.

The caller offers each part of a kernel to a helper, does its own, and takes back whatever was not started. So
it never waits for a thread that is asleep, busy or lost in a fork, and results do not depend on who ran what.
"""

import ctypes
import functools
import os
import platform
import threading
from typing import Any

import numpy as np

from .machine import MachineCode, host

# Each mailbox (state, kernel, pointers) has cache lines of its own. In place of the first is the busy flag.
_LINE = 16  # words
_IDLE, _OFFERED, _TAKEN = 0, 1, 2
_SPINS = 4000  # about 300 us, which spans the Python between two calls of a training step
_PAUSE = "call void @llvm.x86.sse2.pause()" if platform.machine().lower() in ("x86_64", "amd64") else ""
_YIELD = "call i32 @sched_yield()" if hasattr(os, "sched_yield") else ""

_RUNTIME = f"""
{"declare void @llvm.x86.sse2.pause()" if _PAUSE else ""}
{"declare i32 @sched_yield()" if _YIELD else ""}

define internal void @wait(i64 %spins) nounwind noinline optnone {{
  {_PAUSE}
  %phase = and i64 %spins, 63
  %long = icmp eq i64 %phase, 63
  br i1 %long, label %give_way, label %done
give_way:
  {_YIELD}
  br label %done
done:
  ret void
}}

define void @share(ptr %pool, ptr %kernel, ptr %pointers, i64 %parts) nounwind noinline optnone {{
entry:
  %alone = icmp eq ptr %pool, null
  br i1 %alone, label %own, label %offer
offer:
  %to = phi i64 [1, %entry], [%next_to, %offer]
  %box = getelementptr [{_LINE} x i64], ptr %pool, i64 %to
  %kernel_at = getelementptr i64, ptr %box, i64 1
  %pointers_at = getelementptr i64, ptr %box, i64 2
  store ptr %kernel, ptr %kernel_at
  store ptr %pointers, ptr %pointers_at
  store atomic i64 {_OFFERED}, ptr %box release, align 8
  %next_to = add i64 %to, 1
  %all_offered = icmp eq i64 %next_to, %parts
  br i1 %all_offered, label %own, label %offer
own:
  call void %kernel(ptr %pointers, i64 0)
  br label %collect
collect:
  %part = phi i64 [1, %own], [%next_part, %collected]
  %mailbox = getelementptr [{_LINE} x i64], ptr %pool, i64 %part
  br i1 %alone, label %do_it, label %take_back
take_back:
  %swap = cmpxchg ptr %mailbox, i64 {_OFFERED}, i64 {_IDLE} acq_rel acquire
  %unstarted = extractvalue {{i64, i1}} %swap, 1
  br i1 %unstarted, label %do_it, label %await
do_it:
  call void %kernel(ptr %pointers, i64 %part)
  br label %collected
await:
  %spins = phi i64 [0, %take_back], [%more_spins, %await]
  call void @wait(i64 %spins)
  %more_spins = add i64 %spins, 1
  %state = load atomic i64, ptr %mailbox acquire, align 8
  %finished = icmp eq i64 %state, {_IDLE}
  br i1 %finished, label %collected, label %await
collected:
  %next_part = add i64 %part, 1
  %all_collected = icmp eq i64 %next_part, %parts
  br i1 %all_collected, label %done, label %collect
done:
  ret void
}}

define void @serve(ptr %pool, i64 %part) nounwind noinline optnone {{
entry:
  %mailbox = getelementptr [{_LINE} x i64], ptr %pool, i64 %part
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %work], [%more_spins, %idle]
  %state = load atomic i64, ptr %mailbox monotonic, align 8
  %offered = icmp eq i64 %state, {_OFFERED}
  br i1 %offered, label %take, label %idle
take:
  %swap = cmpxchg ptr %mailbox, i64 {_OFFERED}, i64 {_TAKEN} acq_rel acquire
  %mine = extractvalue {{i64, i1}} %swap, 1
  br i1 %mine, label %work, label %idle
work:
  %kernel_at = getelementptr i64, ptr %mailbox, i64 1
  %pointers_at = getelementptr i64, ptr %mailbox, i64 2
  %kernel = load ptr, ptr %kernel_at
  %pointers = load ptr, ptr %pointers_at
  call void %kernel(ptr %pointers, i64 %part)
  store atomic i64 {_IDLE}, ptr %mailbox release, align 8
  br label %look
idle:
  call void @wait(i64 %spins)
  %more_spins = add i64 %spins, 1
  %busy = load atomic i64, ptr %pool monotonic, align 8
  %running = icmp ne i64 %busy, 0
  %recent = icmp slt i64 %spins, {_SPINS}
  %stay = or i1 %running, %recent
  br i1 %stay, label %look, label %done
done:
  ret void
}}
"""


@functools.cache
def runtime() -> MachineCode:
    code = MachineCode(_RUNTIME, host(), optimise=False)
    _immortal(code)
    return code


def _immortal(thing: object) -> None:
    """A helper may still be spinning while the interpreter shuts down, so what it touches is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


class Pool:
    """The helpers, which one call at a time may borrow."""

    def __init__(self, threads: int) -> None:
        self.mailboxes = np.zeros(_LINE * threads, np.int64)
        _immortal(self.mailboxes)
        self.address = self.mailboxes.ctypes.data
        self.serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(runtime().address("serve"))
        self.lock = threading.Lock()
        self.alarms: dict[int, threading.Event | None] = dict.fromkeys(range(1, threads))

    def borrow(self) -> int | None:
        """The pool's address, or None if another thread has it."""
        if not self.lock.acquire(blocking=False):
            return None
        self.mailboxes[0] = 1
        for part, alarm in self.alarms.items():
            if alarm is None:
                alarm = self.alarms[part] = threading.Event()
                threading.Thread(target=self._help, args=(part, alarm), daemon=True).start()
            if not alarm.is_set():
                alarm.set()
        return self.address

    def give_back(self) -> None:
        self.mailboxes[0] = 0
        self.lock.release()

    def _help(self, part: int, alarm: threading.Event) -> None:
        while alarm.wait(timeout=0.5):
            alarm.clear()
            self.serve(self.address, part)
        self.alarms[part] = None


def with_helpers(blueprint: Any, *arguments: Any) -> int:
    """Call a blueprint's function with the pool, or without if another thread has it."""
    helpers = pool(blueprint.machine.threads)
    address = helpers.borrow()
    try:
        return blueprint.function(*arguments, address)
    finally:
        if address is not None:
            helpers.give_back()


pool = functools.cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)

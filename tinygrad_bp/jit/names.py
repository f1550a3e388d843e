"""Which names a piece of the user's code mentions, from its bytecode."""

import dis
import functools
import itertools
import types
from typing import NamedTuple

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_LOADS = (*_GLOBAL, "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
_ADDERS = ("append", "appendleft", "extend", "add", "update")


class Names(NamedTuple):
    globals: tuple[str, ...]
    mentioned: frozenset[str]  # every global and attribute
    consulted: frozenset[str]  # loaded for more than updating it: not the n of `n += 1` or `n.append(x)`
    catches: bool  # whether it has an `except` clause


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """The names in some code and in the functions that it defines."""
    steps = list(dis.get_instructions(code))
    stored = {(step.argval, _start(step)[0]): step.offset for step in steps if "STORE_" in step.opname}
    targets = {_start(step) for step in steps if step.opname in ("STORE_SUBSCR", "STORE_ATTR")}
    consulted = {
        step.argval
        for step, following in itertools.pairwise(steps)
        if step.opname in _LOADS
        and step.offset > stored.get((step.argval, _start(step)[0]), -1)
        and _start(step) not in targets
        and not (following.opname in _LOADS and following.argval in _ADDERS)
    }
    loaded, mentioned = [step.argval for step in steps if step.opname in _GLOBAL], set(code.co_names)
    catches = any(step.opname == "CHECK_EXC_MATCH" for step in steps) or any(
        (a.opname, b.opname) == ("PUSH_EXC_INFO", "POP_TOP") for a, b in itertools.pairwise(steps)
    )
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names = names_in(inner)
            loaded += names.globals
            mentioned |= names.mentioned
            consulted |= names.consulted
            catches |= names.catches
    return Names(tuple(dict.fromkeys(loaded)), frozenset(mentioned), frozenset(consulted), catches)


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    """The line and column at which the step's expression begins."""
    return (step.positions.lineno, step.positions.col_offset) if step.positions else (None, None)

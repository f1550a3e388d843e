"""Native code's way into a tuple of ndarrays: it checks each one and reads its address from the object.

Asking Python for each address costs 1.4 us an array, more than a small training step. The fields read here
are part of NumPy's stable ABI, and they are tried on a known array before anything relies on them.
"""

import ctypes
from collections.abc import Sequence

import numpy as np

from ..program import Program, standard

_WORD = 8
_TYPE = object.__basicsize__ - _WORD
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = (object.__basicsize__ + _WORD * at for at in range(7))
_READABLE = 0x0001 | 0x0100  # C-contiguous and aligned
_WRITABLE = _READABLE | 0x0004 | 0x0400  # and owning its data, and writeable

# The table is the number of slots, then for each: its dtype, flags, rank, and that many sizes. A rank of -1
# leaves the shape unchecked, for an array that the caller has just made or matched.
ENTER = f"""
define internal i1 @enter(ptr %slots, ptr %table, ptr %addresses) nounwind noinline optnone {{
entry:
  %count = load i64, ptr %table
  %items = getelementptr i8, ptr %slots, i64 {tuple.__basicsize__}
  %first = getelementptr i64, ptr %table, i64 1
  br label %next
next:
  %slot = phi i64 [0, %entry], [%following, %accept]
  %row = phi ptr [%first, %entry], [%next_row, %accept]
  %more = icmp slt i64 %slot, %count
  br i1 %more, label %type, label %yes
type:
  %item = getelementptr ptr, ptr %items, i64 %slot
  %array = load ptr, ptr %item
  %type_at = getelementptr i8, ptr %array, i64 {_TYPE}
  %its_type = load i64, ptr %type_at
  %is_array = icmp eq i64 %its_type, {id(np.ndarray)}
  br i1 %is_array, label %fields, label %no
fields:
  %wanted = load <3 x i64>, ptr %row, align 8
  %dtype = extractelement <3 x i64> %wanted, i32 0
  %flags = extractelement <3 x i64> %wanted, i32 1
  %rank = extractelement <3 x i64> %wanted, i32 2
  %sizes = getelementptr i64, ptr %row, i64 3
  %dtype_at = getelementptr i8, ptr %array, i64 {_DTYPE}
  %its_dtype = load i64, ptr %dtype_at
  %flags_at = getelementptr i8, ptr %array, i64 {_FLAGS}
  %short_flags = load i32, ptr %flags_at
  %its_flags = zext i32 %short_flags to i64
  %rank_at = getelementptr i8, ptr %array, i64 {_RANK}
  %short_rank = load i32, ptr %rank_at
  %its_rank = sext i32 %short_rank to i64
  %shape_at = getelementptr i8, ptr %array, i64 {_SHAPE}
  %its_sizes = load ptr, ptr %shape_at
  %dtype_fits = icmp eq i64 %its_dtype, %dtype
  %common = and i64 %its_flags, %flags
  %flags_fit = icmp eq i64 %common, %flags
  %any_rank = icmp slt i64 %rank, 0
  %same_rank = icmp eq i64 %its_rank, %rank
  %rank_fits = or i1 %any_rank, %same_rank
  %both = and i1 %dtype_fits, %flags_fit
  %fits = and i1 %both, %rank_fits
  br i1 %fits, label %axes, label %no
axes:
  %axis = phi i64 [0, %fields], [%next_axis, %size]
  %more_axes = icmp slt i64 %axis, %rank
  br i1 %more_axes, label %size, label %accept
size:
  %size_at = getelementptr i64, ptr %sizes, i64 %axis
  %its_size_at = getelementptr i64, ptr %its_sizes, i64 %axis
  %wanted_size = load i64, ptr %size_at
  %its_size = load i64, ptr %its_size_at
  %next_axis = add i64 %axis, 1
  %size_fits = icmp eq i64 %its_size, %wanted_size
  br i1 %size_fits, label %axes, label %no
accept:
  %data_at = getelementptr i8, ptr %array, i64 {_DATA}
  %data = load ptr, ptr %data_at
  %address_at = getelementptr ptr, ptr %addresses, i64 %slot
  store ptr %data, ptr %address_at
  %following = add i64 %slot, 1
  %next_row = getelementptr i64, ptr %sizes, i64 %axis
  br label %next
yes:
  ret i1 true
no:
  ret i1 false
}}
"""


def layout_is_known() -> bool:
    """Whether this interpreter and this NumPy keep their fields where `enter` looks for them."""
    array = np.zeros((2, 3))
    holder = (array,)
    word = lambda address: ctypes.c_uint64.from_address(address).value
    return (
        ctypes.sizeof(ctypes.c_void_p) == _WORD
        and word(id(holder) + tuple.__basicsize__) == id(array)
        and [word(id(array) + field) for field in (_TYPE, _DATA, _DTYPE)]
        == [id(np.ndarray), array.ctypes.data, id(array.dtype)]
        and [ctypes.c_int.from_address(id(array) + field).value for field in (_RANK, _FLAGS)]
        == [2, array.flags.num]
    )


def slot_table(program: Program) -> np.ndarray:
    steps: Sequence = [*program.inputs, *[program.steps[index] for index in program.outputs]]
    table = [len(steps)]
    for slot, step in enumerate(steps):
        table += [id(standard(step.dtype)), _WRITABLE if slot in program.updates else _READABLE]
        table += (
            [-1] if slot in program.stacked or slot >= len(program.inputs) else [len(step.shape), *step.shape]
        )
    return np.array(table, np.int64)

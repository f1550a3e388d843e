"""A small builder of LLVM IR text: vectors with operators, strided loads and stores, and counted loops."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .machine import Machine

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64, BYTE = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint8)
SHUFFLED_STRIDE = 4  # up to this stride, one wide load and a shuffle beat loading lane by lane

_COMPARISONS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}


def element(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def padded(count: int) -> int:
    """The power of two that holds `count` lanes."""
    return 1 << (count - 1).bit_length()


def _operator(float_name: str, int_name: str, reflected: bool = False) -> Any:
    def method(self: "Vector", other: Any) -> "Vector":
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        return self.new(f"{float_name if self.dtype.kind == 'f' else int_name} {left}, {right.name}")

    return method


class Vector:
    """An SSA value: `lanes` elements of one dtype. Python numbers beside it become constants of its type."""

    __slots__ = ("function", "name", "dtype", "lanes", "type")

    def __init__(self, function: "Function", name: str, dtype: np.dtype, lanes: int) -> None:
        self.function, self.name, self.dtype, self.lanes = function, name, dtype, lanes
        self.type = f"<{lanes} x {element(dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def new(self, instruction: str, dtype: np.dtype | None = None, lanes: int | None = None) -> "Vector":
        name = self.function.emit(instruction)
        return Vector(self.function, name, self.dtype if dtype is None else dtype, lanes or self.lanes)

    def like(self, value: Any) -> "Vector":
        return value if isinstance(value, Vector) else self.function.constant(value, self.dtype, self.lanes)

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", True)
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__ = _operator("", "shl")

    def __rshift__(self, count: Any) -> "Vector":
        return self.new(f"{'ashr' if self.dtype.kind == 'i' else 'lshr'} {self}, {self.like(count).name}")

    def __neg__(self) -> "Vector":
        return self.new(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __abs__(self) -> "Vector":
        return self.call("fabs") if self.dtype.kind == "f" else self.compare("lt", 0).select(-self, self)

    def compare(self, relation: str, other: Any) -> "Vector":
        if self.dtype.kind == "f":
            test = f"fcmp {_COMPARISONS[relation]}"
        else:
            test = (
                f"icmp {'' if relation in ('eq', 'ne') else 's' if self.dtype.kind == 'i' else 'u'}{relation}"
            )
        return self.new(f"{test} {self}, {self.like(other).name}", BOOL)

    def select(self, chosen: Any, otherwise: Any) -> "Vector":
        model = chosen if isinstance(chosen, Vector) else otherwise
        return model.new(f"select {self}, {model.like(chosen)}, {model.like(otherwise)}")

    def call(self, intrinsic: str, *others: Any) -> "Vector":
        args = [self, *map(self.like, others)]
        name = f"@llvm.{intrinsic}.v{self.lanes}f{8 * self.dtype.itemsize}"
        self.function.declare(f"{self.type} {name}({', '.join([self.type] * len(args))})")
        return self.new(f"call {self.type} {name}({', '.join(map(str, args))})")

    def times_plus(self, factor: Any, addend: Any) -> "Vector":
        """self * factor + addend, rounded once where the CPU can."""
        machine = self.function.machine
        return (
            self.call("fma", factor, addend)
            if machine.has("fma") or machine.has("neon")
            else self * factor + addend
        )

    def to(self, dtype: np.dtype) -> "Vector":
        """Convert as NumPy's astype does."""
        old, new = self.dtype, dtype
        if old == new or element(old) == element(new):
            return Vector(self.function, self.name, new, self.lanes)
        if new.kind == "b":
            return self.compare("ne", 0)
        if old.kind == "f" and new.kind != "f" and new not in (INT32, INT64):
            return self.to(INT64).to(new)
        wider = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == "f":
            how = "fptosi" if new.kind != "f" else "fpext" if wider else "fptrunc"
        elif new.kind == "f":
            how = "sitofp" if old.kind == "i" else "uitofp"
        else:
            how = "trunc" if not wider else "sext" if old.kind == "i" else "zext"
        result = self.new(f"{how} {self} to <{self.lanes} x {element(new)}>", new)
        return (
            result.new(f"freeze {result}") if how == "fptosi" else result
        )  # NaN gives some integer, not poison

    def view(self, dtype: np.dtype) -> "Vector":
        return self.new(f"bitcast {self} to <{self.lanes} x {element(dtype)}>", dtype)

    def shuffle(self, picks: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Lane k of the result is lane picks[k] of self followed by other."""
        if other is None and list(picks) == list(range(self.lanes)):
            return self
        order = ", ".join([f"i32 {pick}" for pick in picks]) if any(picks) else ""
        mask = f"<{len(picks)} x i32> " + (f"<{order}>" if order else "zeroinitializer")
        return self.new(f"shufflevector {self}, {other or self.like(0)}, {mask}", lanes=len(picks))

    def resized(self, lanes: int) -> "Vector":
        """The first lanes, or all of them followed by zeros."""
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)])

    def lane(self, index: int) -> str:
        return self.function.emit(f"extractelement {self}, i32 {index}")

    def any(self) -> str:
        bits = self.function.emit(f"bitcast {self} to i{self.lanes}")
        return self.function.emit(f"icmp ne i{self.lanes} {bits}, 0")

    def folded(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """All lanes combined into one, by halves."""
        vector = self
        while vector.lanes > 1:
            half = vector.lanes // 2
            vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return vector


class Pointer(NamedTuple):
    name: str
    dtype: np.dtype


class Function:
    """The text of one function, and the declarations it needs."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.lines = ["entry:"]
        self.block = "entry"
        self.count = 0
        self.declarations: dict[str, None] = {}

    def emit(self, instruction: str) -> str:
        self.count += 1
        self.lines.append(f"%v{self.count} = {instruction}")
        return f"%v{self.count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def declare(self, signature: str) -> None:
        self.declarations[f"declare {signature}"] = None

    def label(self) -> str:
        self.count += 1
        return f"b{self.count}"

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def constant(self, value: Any, dtype: np.dtype, lanes: int) -> Vector:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        elif dtype.kind == "b":
            text = "true" if value else "false"
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(value) + half) % (2 * half) - half)
        return Vector(self, f"splat ({element(dtype)} {text})", dtype, lanes)

    def first_lanes(self, count: int, lanes: int, stride: int = 1) -> Vector:
        """A constant mask of `count` lanes, `stride` apart."""
        flags = ["i1 1" if lane % stride == 0 and lane < count * stride else "i1 0" for lane in range(lanes)]
        return Vector(self, f"<{', '.join(flags)}>", BOOL, lanes)

    # Memory. Offsets and strides count elements. Nothing beyond the `count` elements named is touched.

    def moved(self, pointer: Pointer, offset: int | str, times: int = 1) -> Pointer:
        if offset == 0 or times == 0:
            return pointer
        size = times * pointer.dtype.itemsize
        distance = offset * size if isinstance(offset, int) else self.emit(f"mul i64 {offset}, {size}")
        return Pointer(self.emit(f"getelementptr i8, ptr {pointer.name}, i64 {distance}"), pointer.dtype)

    def load(self, pointer: Pointer, count: int = 1, stride: int = 1) -> Vector:
        """`count` elements, in a vector padded to a power of two: with zeros, unless the stride is 0."""
        if pointer.dtype.kind == "b":
            return self.load(Pointer(pointer.name, BYTE), count, stride).to(BOOL)
        lanes, kind = padded(count), element(pointer.dtype)
        result = self.constant(0, pointer.dtype, lanes)
        if count == 1 or stride == 0:
            one = self.emit(f"load {kind}, ptr {pointer.name}")
            return result.new(f"insertelement {result.type} poison, {kind} {one}, i32 0").shuffle([0] * lanes)
        if abs(stride) > SHUFFLED_STRIDE:
            for lane in range(count):
                one = self.emit(f"load {kind}, ptr {self.moved(pointer, lane * stride).name}")
                result = result.new(f"insertelement {result}, {kind} {one}, i32 {lane}")
            return result
        if stride != 1:
            lowest = min(0, (count - 1) * stride)
            span = self.load(self.moved(pointer, lowest), (count - 1) * abs(stride) + 1)
            return span.shuffle(
                [lane * stride - lowest if lane < count else span.lanes for lane in range(lanes)]
            )
        align = pointer.dtype.itemsize
        if count < lanes and self.machine.has("avx512bw" if align < 4 else "avx"):
            name = f"@llvm.masked.load.{_suffix(result)}.p0"
            self.declare(f"{result.type} {name}(ptr, <{lanes} x i1>, {result.type})")
            mask = self.first_lanes(count, lanes)
            return result.new(
                f"call {result.type} {name}(ptr align {align} {pointer.name}, {mask}, {result})"
            )
        return result.new(f"load <{count} x {kind}>, ptr {pointer.name}, align {align}", lanes=count).resized(
            lanes
        )

    def prefetch(self, pointer: Pointer) -> None:
        self.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.do(f"call void @llvm.prefetch.p0(ptr {pointer.name}, i32 0, i32 3, i32 1)")

    def store(self, vector: Vector, pointer: Pointer, count: int = 1, stride: int = 1) -> None:
        vector = vector.to(BYTE) if vector.dtype.kind == "b" else vector
        kind, align = element(vector.dtype), vector.dtype.itemsize
        masks = self.machine.has("avx512bw")  # older masked stores are slower than several plain ones
        if count > 1 and stride == 1 and (count == vector.lanes or not masks):
            self.do(f"store {vector.resized(count)}, ptr {pointer.name}, align {align}")
        elif count > 1 and masks and 0 < stride <= SHUFFLED_STRIDE:
            lanes = padded((count - 1) * stride + 1)
            spread = vector.shuffle([min(lane // stride, vector.lanes - 1) for lane in range(lanes)])
            name = f"@llvm.masked.store.{_suffix(spread)}.p0"
            self.declare(f"void {name}({spread.type}, ptr, <{lanes} x i1>)")
            mask = self.first_lanes(count, lanes, stride)
            self.do(f"call void {name}({spread}, ptr align {align} {pointer.name}, {mask})")
        else:
            for lane in range(count):
                self.do(f"store {kind} {vector.lane(lane)}, ptr {self.moved(pointer, lane * stride).name}")

    # Control flow

    def loop(
        self, begin: int | str, end: int | str, body: Callable[..., Any], carried: Sequence[Vector] = ()
    ) -> list[Vector]:
        """`carried = body(index, carried)` for each index in a range that is not empty."""
        if isinstance(begin, int) and end == begin + 1:
            return body(begin, list(carried)) or []
        before, head, after = self.block, self.label(), self.label()
        self.do(f"br label %{head}")
        self.start(head)
        phis = len(self.lines)
        index = self.emit("")
        inside = [vector.new("") for vector in carried]
        results = body(index, list(inside)) or []
        following = self.emit(f"add nuw nsw i64 {index}, 1")
        self.lines[phis] += f"phi i64 [{begin}, %{before}], [{following}, %{self.block}]"
        for line, (first, last) in enumerate(zip(carried, results), phis + 1):
            self.lines[line] += f"phi {first.type} [{first.name}, %{before}], [{last.name}, %{self.block}]"
        self.do(f"br i1 {self.emit(f'icmp ne i64 {following}, {end}')}, label %{head}, label %{after}")
        self.start(after)
        return results

    def when(self, condition: str, body: Callable[[], Any], otherwise: Vector | None = None) -> Any:
        """Run `body` if the condition holds. Gives its result if it ran, and else `otherwise`."""
        before, inside, after = self.block, self.label(), self.label()
        self.do(f"br i1 {condition}, label %{inside}, label %{after}")
        self.start(inside)
        result = body()
        last = self.block
        self.do(f"br label %{after}")
        self.start(after)
        if otherwise is None:
            return None
        return otherwise.new(f"phi {otherwise.type} [{otherwise.name}, %{before}], [{result.name}, %{last}]")


def _suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if vector.dtype.kind == 'f' else 'i'}{8 * vector.dtype.itemsize}"

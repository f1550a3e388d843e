"""Turns a program into kernel launches over buffers, one step at a time. Views cost nothing."""

from ...ops import elementwise as ew
from ...ops.record import OPERATIONS
from ...ops.shapes import kept_shape
from ..program import CONSTANT, INPUT, Program, Step
from ..scalars import TAPE
from .assembling import ASSEMBLERS
from .contractions import is_native_product, plan_product
from .forms import REDUCTIONS, operand_dtypes
from .fusion import Group, Launch, OnNumPy
from .loops import Instruction, Store
from .machine import Machine
from .plan import Plan
from .tape import TapeLoop
from .views import Buffer, View, new_view, viewed

# How each scan combines its last result with the next elements, and what it starts from.
_SCANS = {
    "cumsum": ("add", 0),
    "cumprod": ("multiply", 1),
    "prod": ("multiply", 1),
    "recurrence": ("carry_on", 0),
}


def schedule(program: Program, machine: Machine) -> tuple[list[Launch], dict[int, View], Buffer]:
    """The launches, the buffer in which each written slot's value ends up whole, and the status word."""
    plan = Plan(program, machine)
    # A product that only feeds an addition is done with it, by one kernel.
    added = {index: _product_added(plan, step) for index, step in enumerate(plan.steps) if step.op is ew.add}
    postponed = set(added.values())
    for index, step in enumerate(plan.steps):
        if (product := added.get(index)) is not None:
            addend = plan.view(next(arg for arg in step.args if arg != product))
            plan.views[index] = plan_product(plan, plan.steps[product], addend, plan.wanted.get(index))
        elif step.op is not CONSTANT and index not in postponed:
            _plan_step(plan, index)

    results: dict[int, View] = {}
    taken: set[Buffer] = set()
    # Updates go last, and the last step first: a weight's update then draws its moments' into one loop.
    for slot, index in sorted(program.writes.items(), key=lambda at: (at[0] in program.updates, -at[1])):
        if plan.steps[index].size:
            view = plan.dense(index)
            shared = view.buffer.slot is not None or view.buffer.contents is not None or view.buffer in taken
            results[slot] = plan.copied(view) if shared else view
            taken.add(view.buffer)
    launches = [item.launch(machine) if isinstance(item, Group) else item for item in plan.queue]
    return launches, results, plan.status.buffer


def _plan_step(plan: Plan, index: int) -> None:
    step = plan.steps[index]
    op, args = step.op, [plan.steps[arg] for arg in step.args]
    native = OPERATIONS.get(op.name) is op and any(arg.size for arg in args)
    view = None
    if op is INPUT:
        view = new_view(step.shape, step.dtype, slot=step.settings["slot"])
    elif op is TAPE:
        view = _tape(plan, step)
    elif not native:
        pass
    elif op.view:
        view = viewed(plan.view(step.args[0]), step) or viewed(plan.dense(step.args[0]), step)
    elif op.kind == "elementwise" and operand_dtypes(step, args) is not None:
        return plan.wait(index)
    elif op.name in REDUCTIONS:
        view = _reduction(plan, step)
    elif is_native_product(plan, step):
        view = plan_product(plan, step, None, plan.wanted.get(index))
    elif op.name in _SCANS and step.dtype.kind == "f":
        view = _scan(plan, step)
    elif op in ASSEMBLERS:
        view = ASSEMBLERS[op](plan, step)
    plan.views[index] = view or _on_numpy(plan, step)


def _product_added(plan: Plan, addition: Step) -> int | None:
    if all(plan.steps[arg].dtype == addition.dtype for arg in addition.args):
        for arg in sorted(addition.args, reverse=True):
            step = plan.steps[arg]
            if is_native_product(plan, step) and plan.uses[arg] == 1 and step.shape == addition.shape:
                return arg
    return None


def _reduction(plan: Plan, step: Step) -> View:
    shape, axes = plan.steps[step.args[0]].shape, step.settings["axis"]
    group, value = plan.fused(step.args[0], Group(shape, axes))
    plan.enqueue(group)
    kept = new_view(kept_shape(shape, axes), step.dtype, group.order)
    group.stores.append(Store(value, group.pointer(kept), step.op.name))
    strides = [s for at, s in enumerate(kept.strides) if at not in axes or step.settings["keepdims"]]
    return View(kept.buffer, 0, step.shape, tuple(strides))


def _scan(plan: Plan, step: Step) -> View:
    axis, shape = step.settings["axis"], plan.steps[step.args[-1]].shape
    combine, start = _SCANS[step.op.name]
    group = Group(shape, (axis,), in_sequence=True)
    operands = [group.load(plan.view(arg)) for arg in step.args]
    carried = group.add(Instruction("carried", (), (), step.dtype, start))
    value = group.add(
        Instruction(combine, (carried, *operands), (step.dtype,) * (1 + len(operands)), step.dtype)
    )
    plan.enqueue(group)
    out = new_view(step.shape, step.dtype, group.order)  # prod's has one place per line, and keeps the last
    group.stores.append(Store(value, group.pointer(out), "carry"))
    return out


def _tape(plan: Plan, step: Step) -> View | None:
    operations = tuple([(op.name, count) for op, count in step.settings["operations"]])
    if not all(TapeLoop.can_run(op) for op, _ in step.settings["operations"]):
        return None
    inputs, entries = map(plan.dense, step.args)
    views = [inputs, entries, new_view(step.shape, step.dtype)]
    plan.queue.append(Launch(TapeLoop(inputs.shape[0], entries.shape[0], operations), views, 5 * step.size))
    return views[-1]


def _on_numpy(plan: Plan, step: Step) -> View:
    views = [*map(plan.view, step.args), new_view(step.shape, step.dtype)]
    operands = tuple([plan.steps[arg] for arg in step.args])
    plan.queue.append(Launch(OnNumPy(step, operands), views, 0, may_fail=True))
    return views[-1]

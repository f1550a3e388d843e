"""Each rule of each built-in operation is broken in turn, by 0.1%, inside a larger function."""

import functools

import hypothesis
import numpy as np
import pytest
from operation_table import all_rows, noise, nudged, of_floats, plain

import tinygrad_bp as tb
from tinygrad_bp.check import gradcheck
from tinygrad_bp.ops import OPERATIONS, Op
from tinygrad_bp.ops.mode import changed

ROWS = all_rows()  # importing them declares every operation
# Operations of its own, so that the surroundings are never the ones broken.
bend = Op("bend", lambda x: x + np.sin(x) / 9, lambda g, out, x: g + g * np.cos(x) / 9, kind="elementwise")
same = Op("same", lambda x: x, lambda g, out, x: g, kind="elementwise")


class Heard(set):
    """The operations and arguments through which a gradient can flow."""

    def forward(self, op, inputs, settings, out, node):
        if node is not None:
            self.update((op.name, index) for index, parent in enumerate(node.parents) if parent is not None)

    def backward(self, node, index, g, gradient):
        pass


def examples(row, count):
    """Functions that hold the row's call between other operations, each with its inputs."""
    found = []

    @hypothesis.settings(max_examples=count, derandomize=True)
    @hypothesis.given(row.examples())
    def draw(drawn):
        call, floats = of_floats(row.functions(drawn[1])[0], nudged(drawn[0]))
        found.append((lambda *x: [bend(bend(y)) for y in call(*map(same, x))], floats))

    draw()
    return found


def gradient_of(f):
    def gradient(*inputs):
        results, pull_back = tb.vjp(f, *inputs)
        return pull_back(noise(results))

    return gradient


@functools.cache
def rows_by_rule():
    """For each operation and argument, the rows that use it, and whether only inside their gradient."""
    rows, drawn = {}, [(row, examples(row, 2)) for row in ROWS if row.gradient]
    for wrap in (lambda f: f, gradient_of):
        for row, functions in drawn:
            with changed(observer=(heard := Heard())):
                for f, inputs in functions:
                    wrap(f)(*[tb.Tensor(x, requires_grad=True) for x in inputs])
            for rule in heard:
                rows.setdefault(rule, []).append((row, wrap))
    return rows


def break_rule(patch, op, index):
    """Make it 0.1% too large; a rule that may give only zeros also lets a little of g through."""
    leaks = op.kind == "elementwise" and (op.zeros == "selects" or op.name == "rough_slope")

    def spoilt(gradient, g):
        return 1.001 * gradient + (1e-4 * g if leaks else 0)

    rules, joint, pooled = list(op.rules), op.joint, op.pooled
    if joint is not None:
        spoil_one = lambda parts, g: [spoilt(part, g) if i == index else part for i, part in enumerate(parts)]
        patch.setattr(op, "joint", lambda g, *args, **settings: spoil_one(joint(g, *args, **settings), g))
    else:
        rule = rules[index]
        rules[index] = lambda g, *args, **settings: spoilt(rule(g, *args, **settings), g)
        patch.setattr(op, "rules", tuple(rules))
    if pooled is not None:
        patch.setattr(op, "pooled", lambda *args: 1.001 * pooled(*args))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name, op in OPERATIONS.items() if op.differentiable])
def test_a_broken_rule_is_caught_and_blamed(name, monkeypatch):
    op, rows = OPERATIONS[name], rows_by_rule()
    arguments = [i for i, rule in enumerate(op.rules) if rule] or [i for i in range(5) if (name, i) in rows]
    assert arguments
    for index in arguments:
        if (name, index) == ("round", 1):
            continue  # the number of decimals, which is never a tensor
        users = rows.get((name, index), [])
        for f, inputs in ((wrap(f), x) for n in (3, 20) for row, wrap in users for f, x in examples(row, n)):
            flat = lambda parts: np.concatenate([np.ravel(part) for part in parts])
            right, value = flat(gradient_of(f)(*inputs)), flat(map(plain, f(*map(tb.Tensor, inputs))))
            with monkeypatch.context() as patch:
                break_rule(patch, op, index)
                wrong = flat(gradient_of(f)(*inputs))
                f_is_unchanged = np.array_equal(value, flat(map(plain, f(*map(tb.Tensor, inputs)))))
                if not (f_is_unchanged and 1e-8 < np.abs(wrong - right).max(initial=0) < np.inf):
                    continue  # the break makes no difference here
                report = gradcheck(f, *inputs)
            if gradcheck(f, *inputs):
                assert (report.verdict, report.culprit) == ("fail", name), report
                break
        else:
            pytest.fail(f"no smooth example in the table of operations needs rule {index} of {name}")


def test_a_sound_decomposition_is_not_blamed_for_what_follows():
    bad = tb.primitive("bad", np.sin, lambda g, out, x: g, elementwise=True)
    f = lambda a: bad(np.linalg.eigh(a)[0]) + np.linalg.qr(a)[1] @ np.linalg.pinv(a)
    assert gradcheck(f, np.array([[2.0, 0.3], [0.5, 1.0]])).culprit == "bad"


@pytest.mark.parametrize(
    "name", ["linear", "tanh", "sigmoid", "multiply", "add", "exp", "sum", "log", "divide"]
)
def test_the_right_operation_is_picked_out_of_a_net(name, monkeypatch):
    tb.manual_seed(0)
    model, x = tb.nn.MLP([2, 3, 2], "tanh", "sigmoid"), np.array([[0.5, -1.0], [2.0, 0.3]])

    def loss():
        y = model(x)
        return np.log(np.sum(np.exp(y * y) / (y + 1)))

    break_rule(monkeypatch, OPERATIONS[name], 0)
    assert gradcheck(loss, params=model).culprit == name

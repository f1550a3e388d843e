"""Recurrent layers and their cells. The loop over time is plain Python, so backpropagation through time is
just the backward walk.

Each kind is one function from a step's input term `W_ih x + b_ih` and the state to the next state.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ops.elementwise import relu, sigmoid, tanh
from ..ops.indexing import concatenate_op, slice_op, stack
from ..ops.record import Array, Shape
from . import functional as F
from . import init
from ._arguments import choice, count, floats, fraction
from .functional.affine import linear_op
from .module import Module

State = tuple[Array, ...]  # (h,), or (h, c) for an LSTM


def _gates(x: Array, size: int) -> list[Array]:
    return [slice_op(x, key=(..., slice(at, at + size))) for at in range(0, x.shape[-1], size)]


class _Recurrence(Module):
    _gate_count = 1
    _state_count = 1
    _merges_biases = True  # b_hh can be added to the input term, once for all steps
    _shown = ("input_size", "hidden_size")
    _shown_unless = {
        "num_layers": 1, "nonlinearity": "tanh", "bias": True, "batch_first": False, "dropout": 0,
        "bidirectional": False,
    }  # fmt: skip

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        self.input_size = count(input_size, "input_size")
        self.hidden_size = count(hidden_size, "hidden_size")
        self.bias = bool(bias)

    def _step(self, drive: Array, state: State, weight: Array, bias: Array) -> State:
        raise NotImplementedError

    def _add_weights(self, suffix: str, inputs: int, dtype: Any) -> None:
        rows = self._gate_count * self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self.hidden_size)}
        if self.bias:
            shapes.update(bias_ih=(rows,), bias_hh=(rows,))
        for name, shape in shapes.items():
            setattr(self, name + suffix, init.uniform_parameter(shape, self.hidden_size, dtype))

    def _prepared(self, x: Array, suffix: str) -> tuple[Array, Array, Array]:
        """The input term for all of x, and the weight and bias that each step applies to the state."""
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        weight_ih, weight_hh, bias_ih, bias_hh = (getattr(self, name + suffix, None) for name in names)
        if self.bias and self._merges_biases:
            bias_ih, bias_hh = bias_ih + bias_hh, None  # type: ignore[operator]
        return F.linear(x, weight_ih, bias_ih), weight_hh, bias_hh

    def _input(self, x: Array, layout: str, rank: int) -> Array:
        x = floats(x, getattr(self, "weight_ih_l0" if rank == 3 else "weight_ih"))
        if len(x.shape) not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"This {type(self).__name__} takes ({layout}, {self.input_size}), with or without the batch, "
                f"but got shape {x.shape}. For one feature, add an axis with x[..., None]."
            )
        return x

    def _initial(self, given: Any, shape: Shape, x: Array) -> State:
        if given is None:
            return (np.zeros(shape, x.dtype),) * self._state_count
        if self._state_count == 2 and not (isinstance(given, (tuple, list)) and len(given) == 2):
            raise TypeError(f"An LSTM's state is a pair (h, c), but got {type(given).__name__}.")
        state = tuple([floats(part, x) for part in (given if self._state_count == 2 else [given])])
        for part in state:
            if part.shape != shape:
                raise ValueError(
                    f"An input of shape {x.shape} needs a state of shape {shape}, but got {part.shape}."
                )
        return state

    def _returned(self, state: Sequence[Array]) -> Any:
        return tuple(state) if self._state_count == 2 else state[0]


class _Elman(_Recurrence):
    nonlinearity: str

    def _step(self, drive: Array, state: State, weight: Array, bias: Array) -> State:
        return ((tanh if self.nonlinearity == "tanh" else relu)(linear_op(state[0], weight, drive)),)


class _Gated(_Recurrence):
    _gate_count = 3
    _merges_biases = False  # the reset gate multiplies part of b_hh

    def _step(self, drive: Array, state: State, weight: Array, bias: Array) -> State:
        (h,), size = state, self.hidden_size
        reset, update, new = _gates(drive, size)
        own_reset, own_update, own_new = _gates(F.linear(h, weight, bias), size)
        update = sigmoid(update + own_update)
        new = tanh(new + sigmoid(reset + own_reset) * own_new)
        return (new + update * (h - new),)


class _LongShortTerm(_Recurrence):
    _gate_count = 4
    _state_count = 2

    def _step(self, drive: Array, state: State, weight: Array, bias: Array) -> State:
        h, c = state
        admit, forget, new, emit = _gates(linear_op(h, weight, drive), self.hidden_size)
        c = sigmoid(forget) * c + sigmoid(admit) * tanh(new)
        return sigmoid(emit) * tanh(c), c


class _Cell(_Recurrence):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = None) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, dtype)

    def forward(self, input: Array, hx: Any = None) -> Any:
        x = self._input(input, "batch", 2)
        state = self._initial(hx, (*x.shape[:-1], self.hidden_size), x)
        if len(x.shape) == 1:
            return self._returned(
                [part[0] for part in self._advance(x[None], [part[None] for part in state])]
            )
        return self._returned(self._advance(x, state))

    def _advance(self, x: Array, state: Any) -> State:
        drive, weight, bias = self._prepared(x, "")
        return self._step(drive, state, weight, bias)


class _Layers(_Recurrence):
    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, *, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = count(num_layers, "num_layers")
        self.batch_first = batch_first
        self.dropout = fraction(dropout, "dropout")
        self.bidirectional = bidirectional
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_weights(suffix, len(suffixes) * hidden_size if layer else input_size, dtype)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def forward(self, input: Array, hx: Any = None) -> tuple[Array, Any]:
        """The last layer's output at every step, and the final state of every layer and direction."""
        x = self._input(input, "batch, time" if self.batch_first else "time, batch", 3)
        single = len(x.shape) == 2
        batch = () if single else (x.shape[0 if self.batch_first else 1],)
        initial = self._initial(hx, (self.num_layers * len(self._suffixes(0)), *batch, self.hidden_size), x)
        if single:
            x, initial = x[:, None], tuple([part[:, None] for part in initial])
        elif self.batch_first:
            x = x.swapaxes(0, 1)
        if not x.shape[0]:
            raise ValueError(
                f"A sequence needs at least one step, but the input has shape {np.shape(input)}."
            )
        finals: list[State] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training and layer > 0)
            directions = []
            for suffix in self._suffixes(layer):
                outputs, final = self._sweep(x, tuple([part[len(finals)] for part in initial]), suffix)
                directions.append(outputs)
                finals.append(final)
            x = concatenate_op(*directions, axis=2) if self.bidirectional else directions[0]
        state = [stack(parts) for parts in zip(*finals)]
        if single:
            return x[:, 0], self._returned([part[:, 0] for part in state])
        return x.swapaxes(0, 1) if self.batch_first else x, self._returned(state)

    def _sweep(self, x: Array, state: State, suffix: str) -> tuple[Array, State]:
        drives, weight, bias = self._prepared(x, suffix)
        steps, batch = x.shape[:2]
        order = -1 if suffix.endswith("reverse") else 1
        outputs = []
        for step in range(steps)[::order]:
            state = self._step(slice_op(drives, key=(step, ...)), state, weight, bias)
            outputs.append(state[0])
        return concatenate_op(*outputs[::order], axis=0).reshape(steps, batch, self.hidden_size), state


class RNN(_Layers, _Elman):
    """Elman's net, h = tanh(W_ih x + b_ih + W_hh h + b_hh), or with relu. Returns (outputs, h).

    The input is (time, batch, input_size), or (batch, time, input_size) with `batch_first`; the batch is
    optional. The state is (num_layers * directions, batch, hidden_size), and starts at 0 unless given.
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        bias: bool = True, batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False, *,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        self.nonlinearity = choice(nonlinearity, "nonlinearity", "tanh", "relu")
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype=dtype
        )


class GRU(_Layers, _Gated):
    """Gated recurrent units, with the shapes of `RNN`. The gates are stacked as reset, update, new."""


class LSTM(_Layers, _LongShortTerm):
    """Long short-term memory, with the shapes of `RNN`. Returns (outputs, (h, c)).

    The gates are stacked as input, forget, cell, output.
    """


class RNNCell(_Cell, _Elman):
    """One step of `RNN`: `cell(x, h)` is the next h."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh", *,
        dtype: Any = None,
    ) -> None:  # fmt: skip
        self.nonlinearity = choice(nonlinearity, "nonlinearity", "tanh", "relu")
        super().__init__(input_size, hidden_size, bias, dtype=dtype)


class GRUCell(_Cell, _Gated):
    """One step of `GRU`: `cell(x, h)` is the next h."""


class LSTMCell(_Cell, _LongShortTerm):
    """One step of `LSTM`: `cell(x, (h, c))` is the next (h, c)."""

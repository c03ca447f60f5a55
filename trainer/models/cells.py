"""One time step of each recurrent cell, shared by training, scoring and beam search."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

Tensor = Any  # a tensor of the active Keras backend
State = tuple[Tensor, ...]  # each [B, H]; the first is the cell's output


class Activation(NamedTuple):
    """A gate's activation function and its derivative."""

    apply: Callable[[Tensor], Tensor]
    derivative: Callable[[Tensor], Tensor]  # takes the output of `apply`, not its input


SIGMOID = Activation(ops.sigmoid, lambda gate: gate * (1 - gate))
TANH = Activation(ops.tanh, lambda gate: 1 - gate * gate)


class Cell(NamedTuple):
    """The definition of a recurrent cell with G gates."""

    create_layer: Callable[..., keras.layers.RNN]  # the layer holds the weights and runs on cuDNN
    activations: tuple[Activation, ...]  # one for each gate
    update_state: Callable[[Sequence[Tensor], State], State]  # takes the G activated gates [B, H]
    state_count: int  # the number of tensors in a `State`

    def compute_gates(self, gate_preactivations: Tensor) -> list[Tensor]:
        """Return the G activated gates, each [B, H], from `gate_preactivations` [B, G * H]."""
        preactivations = ops.split(gate_preactivations, len(self.activations), axis=1)
        return [
            activation.apply(preactivation)
            for activation, preactivation in zip(self.activations, preactivations, strict=True)
        ]

    def compute_next_state(self, gate_preactivations: Tensor, state: State) -> State:
        """Return the state that follows `state`, given `gate_preactivations` [B, G * H]."""
        return self.update_state(self.compute_gates(gate_preactivations), state)


def _update_lstm_state(gates: Sequence[Tensor], state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = gates
    cell_state = forget_gate * state[1] + input_gate * candidate
    return output_gate * ops.tanh(cell_state), cell_state


def _update_rnn_state(gates: Sequence[Tensor], state: State) -> State:
    return (gates[0],)


CELLS = {
    "lstm": Cell(
        create_layer=keras.layers.LSTM,
        activations=(SIGMOID, SIGMOID, TANH, SIGMOID),
        update_state=_update_lstm_state,
        state_count=2,
    ),
    "rnn": Cell(
        create_layer=partial(keras.layers.SimpleRNN, activation="sigmoid"),
        activations=(SIGMOID,),
        update_state=_update_rnn_state,
        state_count=1,
    ),
}

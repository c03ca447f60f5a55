"""The forward and backward passes of a recurrent layer, including its postprocessing.

Each pass is a single XLA call, because every call costs a switch to another thread and back.
R is the padded number of time steps, G the number of gates, and D the units of one direction.
`d_x` is the gradient of the loss with respect to `x`.
"""

from typing import NamedTuple

import tensorflow as tf

from backwords.trainer.kernels.keras_kernel import (
    LayerOutput,
    PostprocessSpec,
    concatenate_features,
    concatenate_states,
)
from backwords.trainer.kernels.xla_buffers import (
    allocate_buffer,
    compile_with_xla,
    read_step,
    run_loop,
    write_step,
)
from backwords.trainer.kernels.xla_postprocessing import (
    PostprocessResult,
    postprocess_backward,
    postprocess_forward,
)
from backwords.trainer.models.cells import Cell, State


class DirectionSpec(NamedTuple):
    """The weights and the iteration order of one direction of a layer."""

    cell: Cell
    recurrent_kernel: tf.Tensor  # [D, G * D]; any padding columns are also in the preactivations
    bias: tf.Tensor  # [G * D]
    step_count: tf.Tensor
    lengths: tf.Tensor | None  # [B]; padding leaves a sequence's state unchanged
    is_backward: bool

    def get_time_step(self, iteration: tf.Tensor) -> tf.Tensor:
        """Return the time step that the forward pass processes in `iteration`."""
        return self.step_count - 1 - iteration if self.is_backward else iteration

    def update_state(self, step: tf.Tensor, gates: list[tf.Tensor], state: State) -> State:
        """Return the state after time step `step`, from `gates` [B, D] and the previous `state`."""
        next_state = self.cell.update_state(gates, state)
        if self.lengths is None:
            return next_state
        mask = tf.cast(step < self.lengths, tf.float32)[:, None]
        return tuple(old + mask * (new - old) for new, old in zip(next_state, state, strict=True))


class SavedActivations(NamedTuple):
    """The values of each time step that the backward pass needs."""

    gates: tf.Tensor  # [R, G * B, D]; activated, and each gate contiguous
    states: list[tf.Tensor]  # each [R, B, D]; the state before the step

    def read_gates(self, step: tf.Tensor, cell: Cell) -> list[tf.Tensor]:
        """Return the G gates [B, D] of `cell` at time step `step`."""
        return tf.split(read_step(self.gates, step), len(cell.activations))


@compile_with_xla
def run_forward_pass(
    directions: list[DirectionSpec],
    *,
    projected_inputs: list[tf.Tensor],  # [R, B, G * D], the inputs times the input kernel
    initial_states: list[State],
    spec: PostprocessSpec,
) -> tuple[PostprocessResult, State, list[SavedActivations]]:
    """Run each of `directions` on its `projected_inputs` from its `initial_states` entry.

    Returns the outputs postprocessed by `spec`, the concatenated final state, and each direction's
    saved activations.
    """
    direction_results = map(_run_direction_forward, directions, projected_inputs, initial_states)
    final_states, activations, outputs = zip(*direction_results, strict=True)
    result = postprocess_forward(
        concatenate_features(outputs),
        step_count=directions[0].step_count,
        spec=spec,
        dtype=projected_inputs[0].dtype,
    )
    return result, concatenate_states(final_states), list(activations)


@compile_with_xla
def run_backward_pass(
    directions: list[DirectionSpec],
    *,
    activations: list[SavedActivations],
    spec: PostprocessSpec,
    result: PostprocessResult,
    d_result: LayerOutput,
    d_final_state: State,
) -> tuple[list[State], list[tf.Tensor], list[tf.Tensor]]:
    """Backpropagate `d_result` and `d_final_state` through a call of `run_forward_pass`.

    `directions` and `spec` are that call's arguments, and `result` and `activations` its results.
    Returns the gradients of each direction's initial state, of each direction's gate
    preactivations [R, B, G * D], and of the tensors in `spec`.
    """
    # Without tanh the gradient does not depend on the outputs, so any buffer of their shape works.
    d_outputs, d_spec_tensors = postprocess_backward(
        result.residual_stream,
        step_count=directions[0].step_count,
        spec=spec,
        result=result,
        d_result=d_result,
    )
    d_direction_outputs = tf.split(d_outputs, len(directions), -1)
    d_state_splits = [tf.split(gradient, len(directions), -1) for gradient in d_final_state]
    d_initial_states = []
    d_preactivations = []
    for index, direction in enumerate(directions):
        d_initial_state, d_direction_preactivations = _run_direction_backward(
            direction,
            activations=activations[index],
            d_outputs=d_direction_outputs[index],
            d_final_state=tuple(splits[index] for splits in d_state_splits),
        )
        d_initial_states.append(d_initial_state)
        d_preactivations.append(d_direction_preactivations)
    return d_initial_states, d_preactivations, d_spec_tensors


def _run_direction_forward(
    direction: DirectionSpec, projected_inputs: tf.Tensor, initial_state: State
) -> tuple[State, SavedActivations, tf.Tensor]:
    """Return the final state, the saved activations and the outputs [R, B, D] of `direction`."""
    cell = direction.cell
    dtype = projected_inputs.dtype

    def forward_step(
        iteration: tf.Tensor, state: State, activations: SavedActivations, outputs: tf.Tensor
    ) -> tuple:
        step = direction.get_time_step(iteration)
        hidden_state = tf.cast(state[0], dtype)
        recurrent_term = tf.cast(tf.matmul(hidden_state, direction.recurrent_kernel), tf.float32)
        padded_sum = recurrent_term + read_step(projected_inputs, step)
        gate_preactivations = padded_sum[:, : direction.bias.shape[0]] + direction.bias

        gate_buffer = activations.gates
        for index, gate in enumerate(cell.compute_gates(gate_preactivations)):
            gate_buffer = write_step(gate_buffer, gate, step, row=index * tf.shape(gate)[0])
        state_buffers = [
            write_step(buffer, value, step)
            for buffer, value in zip(activations.states, (hidden_state, *state[1:]), strict=True)
        ]
        activations = SavedActivations(gate_buffer, state_buffers)

        next_state = direction.update_state(step, activations.read_gates(step, cell), state)
        return next_state, activations, write_step(outputs, next_state[0], step)

    template = projected_inputs[:, :, : initial_state[0].shape[1]]  # [R, B, D]
    # bfloat16 has too little precision for a gate near 1.
    gate_dtype = tf.float16 if dtype == tf.bfloat16 else dtype
    activations = SavedActivations(
        gates=allocate_buffer(tf.concat([template] * len(cell.activations), 1), gate_dtype),
        states=[
            allocate_buffer(template),
            *(allocate_buffer(template, gate_dtype) for _ in initial_state[1:]),
        ],
    )
    initial_values = (tuple(initial_state), activations, allocate_buffer(template))
    return run_loop(direction.step_count, forward_step, initial_values)


def _run_direction_backward(
    direction: DirectionSpec,
    *,
    activations: SavedActivations,
    d_outputs: tf.Tensor,
    d_final_state: State,
) -> tuple[State, tf.Tensor]:
    """Return the gradients of the initial state and of the gate preactivations [R, B, G * D].

    They come from differentiating the cell's own state update, so they are correct for any `Cell`.
    """
    cell = direction.cell
    recurrent_kernel = direction.recurrent_kernel
    unit_count, column_count = recurrent_kernel.shape

    def backward_step(iteration: tf.Tensor, d_state: State, d_preactivations: tf.Tensor) -> tuple:
        step = direction.get_time_step(direction.step_count - 1 - iteration)
        gates = activations.read_gates(step, cell)
        state = tuple(read_step(buffer, step) for buffer in activations.states)
        with tf.GradientTape() as tape:
            tape.watch((gates, state))
            next_state = direction.update_state(step, gates, state)
        d_next_state = (d_state[0] + read_step(d_outputs, step), *d_state[1:])
        d_gates, d_previous_state = tape.gradient(next_state, (gates, state), d_next_state)

        # Write one gate at a time, because XLA does not vectorize a concatenation.
        for index, (gate, activation) in enumerate(zip(gates, cell.activations, strict=True)):
            gradient = d_gates[index] * activation.derivative(gate)
            column = index * unit_count
            d_preactivations = write_step(d_preactivations, gradient, step, column=column)

        d_step_preactivations = read_step(d_preactivations, step, recurrent_kernel.dtype)
        d_hidden_state = tf.matmul(d_step_preactivations, recurrent_kernel, transpose_b=True)
        d_hidden_state = tf.cast(d_hidden_state, tf.float32)
        if d_previous_state[0] is not None:  # the hidden state is carried across padding
            d_hidden_state = d_previous_state[0] + d_hidden_state
        return (d_hidden_state, *d_previous_state[1:]), d_preactivations

    template = tf.tile(d_outputs[:, :, :1], (1, 1, column_count))
    initial_values = (d_final_state, allocate_buffer(template, recurrent_kernel.dtype))
    return run_loop(direction.step_count, backward_step, initial_values)

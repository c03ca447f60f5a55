"""Beam search and forced decoding with averaged predictions. One model is an ensemble of one."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from backwords.serving.decoding.beam_search import run_beam_search
from backwords.serving.decoding.beam_state import (
    BeamLayout,
    DecodingOptions,
    DecodingRequest,
    FinishedHypotheses,
    get_padded_vocab_size,
)
from backwords.serving.decoding.inference_kernel import InferenceKernel, LinearFunction
from backwords.trainer.kernels.keras_kernel import EncoderMemory, create_sequence_mask
from backwords.trainer.models.cells import State
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.tokenizers.constants import EOS_ID

EnsembleStates = list[list[State]]  # indexed by model, then by layer
EnsembleMemories = list[EncoderMemory | None]  # indexed by model


class ForcedDecodingResult(NamedTuple):
    """The scores and the attention of given targets."""

    log_prob: tf.Tensor  # [B]
    attention: tf.Tensor | None  # [B, T, S], averaged over models and layers; None if there is none


class Ensemble(NamedTuple):
    """Models with one vocabulary, whose probabilities are averaged. It works on token ids."""

    models: Sequence[Seq2SeqModel]
    linear_function: LinearFunction

    @property
    def vector_size(self) -> int:
        """The size D of a sentence vector."""
        return sum(
            layer.cell.state_count * model.settings.units
            for model in self.models
            for layer in model.encoder
        )

    def compute_sentence_vectors(self, source_ids: tf.RaggedTensor) -> tf.Tensor:
        """Return the final encoder states [B, D] of `source_ids` [B, (S)].

        They are concatenated by model, then by layer, with each hidden state before its cell state.
        """
        states, _ = self._encode_sources(source_ids)
        return tf.concat(tf.nest.flatten(states), 1)

    def run_beam_search(
        self, source_ids: tf.RaggedTensor, request: DecodingRequest, options: DecodingOptions
    ) -> FinishedHypotheses:
        """Return the best hypotheses for `source_ids` [B, (S)] under `request` and `options`."""
        states, memories = self._encode_sources(source_ids)
        return run_beam_search(partial(self._compute_probs, memories), states, request, options)

    def score_targets(
        self,
        source_ids: tf.RaggedTensor,
        source_indices: tf.Tensor,
        language_token_ids: tf.Tensor,
        target_ids: tf.RaggedTensor,
    ) -> ForcedDecodingResult:
        """Return the log probability and the attention of each of `target_ids` [B, (T)].

        Target i translates row `source_indices[i]` of `source_ids`, so a source that several
        targets share is encoded once. `language_token_ids` [B] are the decoder's first inputs.
        """
        states, memories = tf.nest.map_structure(
            lambda tensor: None if tensor is None else tf.gather(tensor, source_indices),
            self._encode_sources(source_ids),
        )
        padded_ids, lengths = _convert_to_time_major(target_ids)
        step_count = tf.shape(padded_ids)[0]
        target_mask = create_sequence_mask(lengths, step_count)
        has_attention = self.models[0].settings.attention

        def score_step(
            step: tf.Tensor,
            input_ids: tf.Tensor,
            states: EnsembleStates,
            log_probs: tf.Tensor,
            attention_history: tf.TensorArray,
        ) -> tuple:
            model_logits, attention, states = self._compute_logits(memories, input_ids, states)
            # Average in log space, because the probability of a given token may underflow.
            model_log_probs = [
                tf.gather(tf.nn.log_softmax(logits), padded_ids[step], batch_dims=1)
                for logits in model_logits
            ]
            log_prob_sums = tf.reduce_logsumexp(tf.stack(model_log_probs), 0)
            token_log_probs = log_prob_sums - math.log(len(self.models))
            log_probs += tf.where(target_mask[step], token_log_probs, 0.0)
            if has_attention:
                attention_history = attention_history.write(step, attention)
            return step + 1, padded_ids[step], states, log_probs, attention_history

        attention_history = tf.TensorArray(tf.float32, step_count, element_shape=(None, None))
        log_probs = tf.zeros_like(language_token_ids, tf.float32)
        *_, log_probs, attention_history = tf.while_loop(
            lambda step, *_: step < step_count,
            score_step,
            (0, language_token_ids, states, log_probs, attention_history),
            parallel_iterations=1,
        )
        attention = tf.transpose(attention_history.stack(), (1, 0, 2)) if has_attention else None
        return ForcedDecodingResult(log_probs, attention)

    def _encode_sources(
        self, source_ids: tf.RaggedTensor
    ) -> tuple[EnsembleStates, EnsembleMemories]:
        padded_ids, lengths = _convert_to_time_major(source_ids)
        kernel = InferenceKernel(self.linear_function)
        encodings = [model.encode(padded_ids, lengths, kernel) for model in self.models]
        return [states for states, _ in encodings], [memory for _, memory in encodings]

    def _compute_probs(
        self,
        memories: EnsembleMemories,
        input_ids: tf.Tensor,
        states: EnsembleStates,
        beam_layout: BeamLayout,
    ) -> tuple[tf.Tensor, tf.Tensor | None, EnsembleStates]:
        """Return the next token's probabilities [N, V], the attention [N, S] and the new states."""
        model_logits, attention, states = self._compute_logits(
            memories, input_ids, states, beam_layout=beam_layout
        )
        probs = _compute_mean([tf.nn.softmax(logits) for logits in model_logits])
        # Exported weights are already padded, so this pads only during validation in training.
        vocab_size = probs.shape[1]
        if padding_size := get_padded_vocab_size(vocab_size) - vocab_size:
            probs = tf.pad(probs, ((0, 0), (0, padding_size)))
        return probs, attention, states

    def _compute_logits(
        self,
        memories: EnsembleMemories,
        input_ids: tf.Tensor,
        states: EnsembleStates,
        *,
        beam_layout: BeamLayout | None = None,
    ) -> tuple[list[tf.Tensor], tf.Tensor | None, EnsembleStates]:
        """Return each model's logits [N, V], the mean attention [N, S] and the new states."""
        kernel = InferenceKernel(self.linear_function, beam_layout)
        model_logits = []
        attention_weights = []
        next_states = []
        for model, model_states, memory in zip(self.models, states, memories, strict=True):
            output = model.decode(
                input_ids[None], initial_states=model_states, memory=memory, kernel=kernel
            )
            output_rows = tf.reshape(output.decoder_outputs, (-1, model.settings.units))
            model_logits.append(
                self.linear_function([output_rows], [model.output_weights], model.output_bias)
            )
            attention_weights += output.attention_weights
            next_states.append(output.final_states)
        attention = _compute_mean(attention_weights)[0] if attention_weights else None
        return model_logits, attention, next_states


def _compute_mean(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tensors[0] if len(tensors) == 1 else tf.add_n(tensors) / len(tensors)


def _convert_to_time_major(token_ids: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `token_ids` [B, (T)] padded with EOS as [T, B], and their lengths [B]."""
    padded_ids = tf.ensure_shape(token_ids.to_tensor(EOS_ID), (None, None))
    return tf.transpose(padded_ids), tf.cast(token_ids.row_lengths(), tf.int32)

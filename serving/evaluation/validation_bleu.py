"""Computes the BLEU of a model on the validation set during training, with greedy search."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import tensorflow as tf

from backwords.serving.decoding.beam_state import DecodingRequest
from backwords.serving.decoding.constraints import create_decoding_options, get_max_target_length
from backwords.serving.decoding.ensemble import Ensemble
from backwords.serving.decoding.inference_kernel import create_float32_linear_function, pack_weights
from backwords.serving.evaluation.bleu import create_bleu_metric
from backwords.serving.export.batching import PARALLEL_BATCHES
from backwords.serving.settings import SearchSettings
from backwords.trainer.data.dataset import ShardedDataset
from backwords.trainer.models.seq2seq import Batch, Seq2SeqModel
from backwords.trainer.tokenizers.factory import create_tokenizer
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.utils.system import get_cpu_count

# Evaluation stops after the batch that reaches this number of sentences.
MAX_SENTENCES = 2000


class GreedyBleuEvaluator:
    """A callable that returns the BLEU of `model`'s current weights on `validation_dataset`.

    The dataset holds ids of `vocabulary` instead of text, so a span is its placeholder, and a
    copied or unknown word is `<unk>`, in both the hypotheses and the references.
    """

    def __init__(
        self, model: Seq2SeqModel, vocabulary: Vocabulary, validation_dataset: ShardedDataset
    ) -> None:
        self.model = model
        self.languages = vocabulary.languages
        self.validation_dataset = validation_dataset
        self.tokenizer = create_tokenizer(vocabulary, model.settings)
        search_settings = SearchSettings(allow_unknown=bool(vocabulary.subwords))
        self.decoding_options = create_decoding_options(vocabulary, model.settings, search_settings)
        vector_spec = tf.TensorSpec([None], tf.int32)
        self.search_function = tf.function(
            self._run_greedy_search,
            input_signature=[tf.TensorSpec([None, None], tf.int32), vector_spec, vector_spec],
            autograph=False,
        )

    def __call__(self) -> float:
        """Translate the first batches of the validation set, and return their corpus BLEU."""
        self.search_function.get_concrete_function()  # Otherwise every thread would trace it.
        hypotheses: list[str] = []
        references: list[str] = []
        with ThreadPoolExecutor(min(get_cpu_count(), PARALLEL_BATCHES)) as executor:
            results = executor.map(self._translate_batch, self._iterate_batches())
            for batch_hypotheses, batch_references in results:
                hypotheses += batch_hypotheses
                references += batch_references
        metric = create_bleu_metric(references, *self.languages)
        return metric.corpus_score(hypotheses, [references]).score

    def _iterate_batches(self) -> Iterator[Batch]:
        dataset = self.validation_dataset
        sentence_count = 0
        for batch in islice(dataset.iterate_batches(1), dataset.steps_per_epoch):
            yield batch
            sentence_count += (batch.target_length > 0).sum()
            if sentence_count >= MAX_SENTENCES:
                return

    def _translate_batch(self, batch: Batch) -> tuple[list[str], list[str]]:
        """Return the hypotheses and the references of the rows of `batch` that are not padding."""
        row_mask = batch.target_length > 0
        target_ids = batch.target.T[row_mask]  # Each row starts with its language token.
        hypothesis_ids = self.search_function(
            batch.source.T[row_mask], batch.source_length[row_mask], target_ids[:, 0]
        )
        return self._detokenize_ids(hypothesis_ids), self._detokenize_ids(target_ids[:, 1:])

    def _run_greedy_search(
        self, source_ids: tf.Tensor, source_lengths: tf.Tensor, language_token_ids: tf.Tensor
    ) -> tf.Tensor:
        """Return the greedy translation [B, T] of `source_ids` [B, S]."""
        ones = tf.ones_like(language_token_ids)
        request = DecodingRequest(
            language_token_ids=language_token_ids,
            beam_sizes=ones,
            nbest_counts=ones,
            max_lengths=get_max_target_length(source_lengths),
            pruning_margins=tf.fill(tf.shape(language_token_ids), math.inf),
        )
        weights = {name: weight.value for name, weight in self.model.named_weights().items()}
        product = create_float32_linear_function([self.model], [pack_weights(self.model, weights)])
        ensemble = Ensemble([self.model], product)
        ragged_source_ids = tf.RaggedTensor.from_tensor(source_ids, source_lengths)
        return ensemble.run_beam_search(
            ragged_source_ids, request, self.decoding_options
        ).token_ids[:, 0]

    def _detokenize_ids(self, token_ids: tf.Tensor) -> list[str]:
        lines = self.tokenizer.detokenize(tf.gather(self.tokenizer.id_to_token, token_ids))
        return [line.decode() for line in lines.numpy()]

import math

import keras
import numpy as np
import pytest

from backwords.pipeline.config.loader import load_config
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.settings import ModelSettings

PAPER_CONFIG = load_config(None, {"preset": "paper"})


def build_uninitialized_model(settings):
    vocabulary = PAPER_CONFIG.vocabulary
    with keras.StatelessScope(initialize_variables=False):
        return Seq2SeqModel(settings, vocabulary.source_size, vocabulary.target_size, seed=0)


@pytest.fixture(scope="module")
def initial_paper_weights():
    model = Seq2SeqModel(PAPER_CONFIG.model.model_copy(update={"units": 100}), 400, 400, seed=0)
    return [weight.numpy() for weight in model.named_weights().values()]


def test_paper_preset_has_384_112_000_parameters():
    weights = build_uninitialized_model(PAPER_CONFIG.model).named_weights()
    assert sum(math.prod(weight.shape) for weight in weights.values()) == 384_112_000


def test_named_weights_lists_every_weight(attention_settings):
    for settings in (PAPER_CONFIG.model, ModelSettings(**attention_settings)):
        model = build_uninitialized_model(settings)
        assert len(model.weights) == len(model.named_weights())


def test_weight_paths_are_unique_across_models(attention_settings):
    # Inference looks up the packed copy of a weight by its path.
    models = [build_uninitialized_model(ModelSettings(**attention_settings)) for _ in range(2)]
    paths = [weight.path for model in models for weight in model.weights]
    assert len(set(paths)) == len(paths)


def test_paper_weights_are_initialized_uniformly_within_0_08(initial_paper_weights):
    for weight in initial_paper_weights:
        assert 0.075 < np.abs(weight).max() <= 0.08
        assert weight.std() == pytest.approx(0.08 / math.sqrt(3), rel=0.1)


def test_each_weight_is_initialized_with_a_different_seed(initial_paper_weights):
    first_values = {weight.flat[0] for weight in initial_paper_weights}
    assert len(first_values) == len(initial_paper_weights)

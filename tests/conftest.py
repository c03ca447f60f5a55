import gc
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from backwords.trainer.data.shards import Shard, save_index, save_shard
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.settings import ModelSettings, TrainingJob, TrainingSettings
from backwords.trainer.tokenizers.constants import EOS_ID, SPECIAL_TOKENS
from backwords.trainer.tokenizers.subword_training import train_subword_vocabulary
from backwords.trainer.tokenizers.vocabulary import Vocabulary, add_placeholders

os.environ["NO_GCE_CHECK"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # the libraries are imported by now, so garbage collection can skip their objects


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"the public corpora are not in {directory}")
    return directory


@pytest.fixture(scope="session")
def attention_settings():
    """The model settings that distinguish the `attention` preset from the paper's model."""
    features = dict.fromkeys(("attention", "bidirectional", "residual", "layer_norm"), True)
    return features | {"reverse_source": False}


@pytest.fixture(scope="session")
def make_random_model():
    """A factory of untrained models whose weights are large enough to give varied output."""

    def make_model(
        seed=0,
        languages=("fr",),
        subwords=False,
        target_words=("un", "chien", "chat", "court", "\x1f."),
        protect_spans=True,
        **model_overrides,
    ):
        source_words = ["a", "A", "dog", "cat", "runs", "\x1f."]
        if subwords:
            vocabulary = train_subword_vocabulary(
                Counter(source_words * 9),
                Counter(target_words * 9),
                languages=languages,
                vocab_size=500,
                protect_spans=protect_spans,
            )
        else:
            language_tokens = [f"<2{language}>" for language in languages]
            vocabulary = Vocabulary(
                source=[*SPECIAL_TOKENS, *source_words],
                target=[*SPECIAL_TOKENS, *language_tokens, *target_words],
                languages=list(languages),
            )
            if protect_spans:
                vocabulary = add_placeholders(vocabulary)
        settings = ModelSettings(**{"layers": 2, "units": 8} | model_overrides)
        model = Seq2SeqModel(settings, *vocabulary.embedding_sizes, seed)
        generator = np.random.default_rng(seed)
        weights = {
            name: generator.normal(0, 0.7, weight.shape).astype("float32")
            for name, weight in model.named_weights().items()
        }
        return TrainedModel(weights, settings, vocabulary, f"random {seed}", {})

    return make_model


@pytest.fixture(scope="session")
def saved_model_directory(make_random_model, tmp_path_factory):
    """A tiny English-French SavedModel. A test must copy it before changing it."""
    from backwords.serving.export.exporter import export_model
    from backwords.serving.settings import SearchSettings

    directory = tmp_path_factory.mktemp("exported") / "1"
    export_model([make_random_model()], ["en-fr"], SearchSettings(), str(directory))
    return directory


@pytest.fixture(scope="session")
def make_random_shard():
    """A factory of shards in which each target equals its source."""

    def make_shard(pair_count, seed=0, max_length=5):
        generator = np.random.default_rng(seed)
        lengths = generator.integers(1, max_length + 1, pair_count)
        ids = np.concatenate([[*generator.integers(3, 11, length), EOS_ID] for length in lengths])
        arrays = (ids, lengths + 1, ids, lengths + 1, np.full(pair_count, 2))
        return Shard(*(array.astype("int32") for array in arrays))

    return make_shard


@pytest.fixture(scope="session")
def shards_directory(make_random_shard, tmp_path_factory):
    """The Tokenizer's output. With a batch size of 16, each shard ends in a partial batch."""
    directory = tmp_path_factory.mktemp("ids")
    vocabulary = Vocabulary(
        [*SPECIAL_TOKENS, *"abcdefghi"], [*SPECIAL_TOKENS, "<2fr>", *"abcdefghi"], ["fr"]
    )
    vocabulary.save(str(directory))
    for split, pair_counts in {"train": (35, 21), "valid": (20,)}.items():
        split_directory = str(directory / split)
        entries = [
            save_shard(split_directory, str(count), make_random_shard(count, seed=count))
            for count in pair_counts
        ]
        save_index(split_directory, entries)
    return directory


@pytest.fixture
def make_job(shards_directory, tmp_path):
    """A factory of tiny training jobs on `shards_directory`."""

    def make_training_job(name="job", model=None, **training):
        return TrainingJob(
            train=str(shards_directory / "train"),
            valid=str(shards_directory / "valid"),
            vocabulary=str(shards_directory),
            output=str(tmp_path / name / "output"),
            checkpoints=str(tmp_path / name / "checkpoints"),
            logs=str(tmp_path / name / "logs"),
            model=ModelSettings(**{"layers": 2, "units": 8} | (model or {})),
            training=TrainingSettings(
                **{"batch_size": 16, "epochs": 2, "precision": "float32"} | training
            ),
        )

    return make_training_job

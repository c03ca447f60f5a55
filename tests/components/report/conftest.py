import random

import pytest

from backwords.serving.evaluation.metrics import CorpusScores, EvaluationResult
from backwords.serving.translator import Translator


@pytest.fixture(scope="session")
def sentences():
    """Five lines in the vocabulary of the exported model."""
    return ["A dog runs.", "A cat runs.", "a dog a cat", "runs a cat", "A dog."]


@pytest.fixture(scope="session")
def translator(saved_model_directory):
    return Translator.load(saved_model_directory)


@pytest.fixture
def make_corpus():
    """Return a factory of translations and of references, from which they omit some words."""

    def create_corpus(sentence_count):
        rng = random.Random(0)
        references = [
            rng.choices("abcdefghij", k=rng.randint(1, 25)) for _ in range(sentence_count)
        ]
        translations = [[word for word in words if rng.random() < 0.8] for words in references]
        return list(map(" ".join, translations)), list(map(" ".join, references))

    return create_corpus


@pytest.fixture
def make_scores():
    def create_scores(bleu, fault_counts=None):
        return CorpusScores(
            sentences=5,
            refused=0,
            bleu=bleu,
            signature="tok:13a",
            chrf=1,
            tokenised_bleu=2,
            perplexity=None,
            fault_counts=fault_counts,
        )

    return create_scores


@pytest.fixture
def make_result(sentences, make_scores):
    """Return a factory of results whose references and translations default to the sources."""

    def create_result(sources=sentences, bleu=30, **overrides):
        fields = {"sources": sources, "references": sources, "translations": sources} | overrides
        return EvaluationResult(language="fr", scores=make_scores(bleu), **fields)

    return create_result


@pytest.fixture(scope="session")
def make_training_summary():
    """Return a factory of summaries with one epoch for each loss and perplexity in `values`."""

    def create_training_summary(*values):
        return {
            "steps": 10,
            "kept_step": 10,
            "skipped_steps": 0,
            "seconds": 3,
            "words_per_second": 9,
            "devices": "2 cores",
            "curve": [
                {"step": 10 * epoch, "epoch": epoch, "loss": value, "perplexity": value}
                for epoch, value in enumerate(values, start=1)
            ],
        }

    return create_training_summary

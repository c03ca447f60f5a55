import numpy as np
import pytest

from backwords.components.report.projection import project_sentences, select_sentence_groups


def test_projection_excludes_lines_beyond_model_limits(translator, sentences):
    projection = project_sentences(translator, [*sentences, "dog " * 300, "a" * 30_000, ""])
    assert sorted(projection.sentences) == sorted(sentences)


def test_projection_matches_eigendecomposition_of_covariance(translator, sentences):
    projection = project_sentences(translator, sentences)
    embeddings = translator.embed(projection.sentences).astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(embeddings.T))  # in ascending order
    expected = (embeddings - embeddings.mean(axis=0)) @ eigenvectors[:, [-1, -2]]
    expected *= np.sign((expected * projection.points).sum(axis=0))
    assert projection.points == pytest.approx(expected, abs=1e-6)
    expected_ratio = eigenvalues[[-1, -2]] / eigenvalues.sum()
    assert projection.explained_variance_ratio == pytest.approx(expected_ratio)


def test_sentences_that_share_words_are_grouped():
    topics = ["red bus stops", "old men talk", "two cats nap", "she buys tea"]
    lines = [f"{topic} {adverb}" for adverb in ("now", "here", "daily") for topic in topics]
    groups = select_sentence_groups([*lines, "nothing like it"], max_token_count=250)
    expected = [{line for line in lines if line.startswith(topic)} for topic in topics]
    assert sorted(map(sorted, groups)) == sorted(map(sorted, expected))

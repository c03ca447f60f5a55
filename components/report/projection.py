"""A two-dimensional PCA projection of sentence embeddings, as in figure 2 of the paper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from backwords.components.report.breakdown import filter_words, tokenize_lines
from backwords.serving.settings import MAX_LINE_BYTES
from backwords.serving.translator import Translator

GROUP_COUNT = 4
GROUP_SIZE = 3
MAX_CANDIDATE_COUNT = 200  # the shortest sentences, because each label must fit in the plot
MIN_WORD_COUNT = 3  # shorter sentences are candidates only if there are too few others
MIN_SENTENCE_COUNT = 3  # fewer points do not span two dimensions


class Projection(NamedTuple):
    """N sentences and the first two principal components of their embeddings."""

    sentences: list[str]
    group_indices: list[int]  # [N]
    points: np.ndarray  # [N, 2]
    explained_variance_ratio: np.ndarray  # [2]
    same_group_neighbor_count: int  # sentences whose nearest embedding is in their own group


def project_sentences(translator: Translator, sources: Sequence[str]) -> Projection | None:
    """Return the projection of `translator`'s embeddings of a few similar lines of `sources`.

    The result is None if too few lines are within the model's limits, or if their embeddings are
    all equal or not finite.
    """
    groups = select_sentence_groups(sources, max_token_count=translator.metadata.search.max_words)
    sentences = [sentence for group in groups for sentence in group]
    if len(sentences) < MIN_SENTENCE_COUNT:
        return None
    embeddings = translator.embed(sentences).astype(float)
    if not np.isfinite(embeddings).all() or (embeddings == embeddings[0]).all():
        return None
    group_indices = np.repeat(range(len(groups)), [len(group) for group in groups])
    pca = PCA(n_components=2, svd_solver="full")
    # The column of zeros gives one-dimensional embeddings a second component.
    points = pca.fit_transform(np.pad(embeddings, [(0, 0), (0, 1)]))
    return Projection(
        sentences=sentences,
        group_indices=group_indices.tolist(),
        points=points,
        explained_variance_ratio=pca.explained_variance_ratio_,
        same_group_neighbor_count=_count_same_group_neighbors(embeddings, group_indices),
    )


def select_sentence_groups(sources: Sequence[str], max_token_count: int) -> list[list[str]]:
    """Return groups of short lines of `sources` that share words within a group and few across.

    Lines with more than `max_token_count` tokens are excluded. The selection does not use the
    embeddings, because groups selected by them would look well clustered for any model.
    """
    sentence_to_words = _select_candidates(sources, max_token_count)
    if not sentence_to_words:
        return []
    sentences = list(sentence_to_words)
    similarity = _compute_similarity(list(sentence_to_words.values()))
    groups: list[list[str]] = []
    selected_indices: list[int] = []
    while len(selected_indices) < len(sentences) and len(groups) < GROUP_COUNT:
        indices = _select_next_group(similarity, selected_indices)
        selected_indices += indices
        groups.append([sentences[index] for index in indices])
    return groups


def _select_candidates(sources: Sequence[str], max_token_count: int) -> dict[str, list[str]]:
    """Return the shortest distinct lines that the model accepts, with their lowercase words."""

    def get_sort_key(line: str) -> tuple[bool, int, str]:
        is_too_short = len(line.split()) < MIN_WORD_COUNT
        return is_too_short, len(line), line

    lines = sorted(set(sources), key=get_sort_key)[:MAX_CANDIDATE_COUNT]
    sentence_to_words = {}
    for line, tokens in zip(lines, tokenize_lines(lines), strict=True):
        words = [word.lower() for word in filter_words(tokens)]
        if words and len(tokens) <= max_token_count and len(line.encode()) <= MAX_LINE_BYTES:
            sentence_to_words[line] = words
    return sentence_to_words


def _compute_similarity(word_lists: list[list[str]]) -> np.ndarray:
    """Return the cosine similarities [N, N] of the TF-IDF vectors of N `word_lists`."""
    vectors = TfidfVectorizer(analyzer=list, binary=True).fit_transform(word_lists)
    # Rounding makes ties break in the same way on every machine.
    return cosine_similarity(vectors).round(9)


def _select_next_group(similarity: np.ndarray, selected_indices: list[int]) -> list[int]:
    """Return the indices of sentences similar to each other and not to `selected_indices`."""
    available_indices = np.setdiff1d(np.arange(len(similarity)), selected_indices)
    available_similarity = similarity[np.ix_(available_indices, available_indices)]
    # Each available sentence and its nearest neighbors are one candidate group.
    neighbor_order = np.argsort(-available_similarity, kind="stable")
    candidate_groups = available_indices[neighbor_order[:, :GROUP_SIZE]]
    similarity_to_selected = similarity[:, selected_indices].max(axis=1, initial=0)
    scores = [
        similarity[np.ix_(group, group)].mean() - similarity_to_selected[group].mean()
        for group in candidate_groups
    ]
    return candidate_groups[np.argmax(scores)].tolist()


def _count_same_group_neighbors(embeddings: np.ndarray, group_indices: np.ndarray) -> int:
    distances = np.linalg.norm(embeddings[:, None] - embeddings, axis=-1)
    np.fill_diagonal(distances, np.inf)
    neighbor_indices = distances.argmin(axis=1)
    return int((group_indices[neighbor_indices] == group_indices).sum())

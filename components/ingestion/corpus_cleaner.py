"""Applies every per-pair filter to one corpus, in a run and in `backwords preview` alike."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from backwords.components.corpora import PairBlock
from backwords.components.ingestion.filters import (
    SWAPPED,
    WRONG_LANGUAGE,
    CorpusProfile,
    FilterStatistics,
    filter_pairs,
    read_pairs,
    read_sample,
)
from backwords.components.ingestion.language_filter import (
    DISABLED_LANGUAGE_FILTER,
    LanguageFilter,
    fit_language_filter,
)
from backwords.components.ingestion.swap_detection import DirectionClassifier
from backwords.components.settings import Corpora, DataSettings, split_language_pair


class CorpusCleaner(NamedTuple):
    """The filters of one corpus. A pair's result depends on neither its block nor its worker."""

    settings: DataSettings
    profile: CorpusProfile
    direction_classifier: DirectionClassifier
    source_filter: LanguageFilter
    target_filter: LanguageFilter

    def clean_block(
        self, block: PairBlock, statistics: FilterStatistics
    ) -> tuple[pa.Table, Counter[bool]]:
        """Return the pairs of `block` that pass, and update `statistics`.

        The second result counts the swapped (True) and the other (False) pairs.
        """
        pairs = filter_pairs(read_pairs(block, statistics), self.settings, statistics, self.profile)
        swapped_mask = self.direction_classifier.find_swapped_pairs(pairs)
        pairs = statistics.drop_pairs(pairs, swapped_mask, SWAPPED)

        wrong_mask = self._find_wrong_languages(pairs["source"], pairs["target"])
        if not self.settings.drop_swapped:
            flagged = pairs.filter(wrong_mask)
            wrong_mask[wrong_mask] = self._find_wrong_languages(
                flagged["target"], flagged["source"]
            )
        pairs = statistics.drop_pairs(pairs, wrong_mask, WRONG_LANGUAGE)
        return pairs, Counter(swapped_mask.tolist())

    def _find_wrong_languages(
        self, sources: pa.ChunkedArray, targets: pa.ChunkedArray
    ) -> np.ndarray:
        wrong_source_mask = self.source_filter.find_wrong_lines(
            sources, targets, self.target_filter
        )
        wrong_target_mask = self.target_filter.find_wrong_lines(
            targets, sources, self.source_filter
        )
        return wrong_source_mask | wrong_target_mask


def fit_corpus_cleaner(
    corpora: Corpora, *, language_pair: str, path: str, classifier: DirectionClassifier
) -> CorpusCleaner:
    """Return the cleaner for the `language_pair` pairs of the corpus `path` of `corpora`.

    It is fitted on the first pairs of that corpus. `classifier` finds the swapped pairs.
    """
    sample, profile = read_sample([path], language_pair, corpora.data)
    source_filter = DISABLED_LANGUAGE_FILTER
    target_filter = DISABLED_LANGUAGE_FILTER
    if corpora.data.drop_wrong_language:
        source_language, target_language = split_language_pair(language_pair)
        source_filter = fit_language_filter(sample["source"], source_language)
        target_filter = fit_language_filter(sample["target"], target_language)
    return CorpusCleaner(
        settings=corpora.data,
        profile=profile,
        direction_classifier=classifier,
        source_filter=source_filter,
        target_filter=target_filter,
    )

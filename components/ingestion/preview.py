"""Applies ingestion's filters to one corpus in its original order, for `backwords preview`."""

from contextlib import nullcontext
from itertools import compress
from typing import TextIO

import numpy as np

from backwords.components.corpora import list_unread_files, read_corpus
from backwords.components.ingestion.corpus_cleaner import fit_corpus_cleaner
from backwords.components.ingestion.dropped_pairs import open_user_file
from backwords.components.ingestion.filters import DUPLICATE, FilterStatistics, describe_reason
from backwords.components.ingestion.swap_detection import fit_swap_detector
from backwords.components.settings import Corpora, split_language_pair

MAX_DISPLAYED_CHARACTERS = 60


def preview_corpus(corpora: Corpora, output: TextIO, dropped_path: str | None = None) -> str:
    """Write the kept pairs of the one training corpus in `corpora` to `output` as TSV.

    Write the dropped pairs to `dropped_path`, if given. Return a summary of them, and of the files
    that are not read.
    """
    ((language_pair, path),) = corpora.list_paths("train")
    with open_user_file(dropped_path, language_pair) if dropped_path else nullcontext() as listener:
        statistics = FilterStatistics(listener=listener)
        _write_kept_pairs(corpora, output, statistics)
    unread = list_unread_files(path, split_language_pair(language_pair), corpora.data.encoding)
    return "\n".join([_format_statistics(statistics), *unread])


def _write_kept_pairs(corpora: Corpora, output: TextIO, statistics: FilterStatistics) -> None:
    ((language_pair, path),) = corpora.list_paths("train")
    classifier = fit_swap_detector(corpora, language_pair, evaluation_sets={}).classifier
    cleaner = fit_corpus_cleaner(
        corpora, language_pair=language_pair, path=path, classifier=classifier
    )
    seen_hashes: set[int] = set()
    for block in read_corpus(path, split_language_pair(language_pair), corpora.data.encoding):
        pairs, _ = cleaner.clean_block(block, statistics)
        rows = zip(pairs["source"].to_pylist(), pairs["target"].to_pylist(), strict=True)
        lines = [f"{source}\t{target}\n" for source, target in rows]
        duplicate_mask = np.zeros(len(pairs), bool)
        if corpora.data.drop_duplicates:
            for index, line_hash in enumerate(map(hash, lines)):
                duplicate_mask[index] = line_hash in seen_hashes
                seen_hashes.add(line_hash)
        statistics.drop_pairs(pairs, duplicate_mask, DUPLICATE)
        output.write("".join(compress(lines, ~duplicate_mask)))
        output.flush()


def _format_statistics(statistics: FilterStatistics) -> str:
    lines = [f"Kept {statistics.kept_count:,} of {statistics.read_count:,} pairs."]
    for reason, entry_count in statistics.skip_counts.items():
        lines.append(f"  {entry_count:,} entries skipped: {reason}")
    for reason, pair_count in statistics.drop_counts.most_common():
        lines.append(f"  {pair_count:,} dropped: {describe_reason(reason)}")
        for example in statistics.dropped_examples[reason]:
            texts = [repr(text[:MAX_DISPLAYED_CHARACTERS]) for text in example]
            lines.append(f"      {' → '.join(texts)}")
    return "\n".join(lines)

"""Normalizes and filters sentence pairs, and counts the dropped ones by reason.

TensorFlow is imported only for the rare line whose tokens must be counted, so that `backwords
preview` starts quickly.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backwords.components.corpora import PairBlock, read_corpus
from backwords.components.ingestion import content_filters, length_filters
from backwords.components.ingestion.dropped_pairs import DropListener
from backwords.components.ingestion.number_filter import find_number_mismatches
from backwords.components.settings import Corpora, DataSettings, split_language_pair
from backwords.trainer.tokenizers.constants import BREAKING_WHITESPACE_PATTERN, WHITESPACE_PATTERN
from backwords.trainer.utils.errors import InputError

MAX_EXAMPLES_PER_REASON = 3
MAX_EXAMPLE_CHARACTERS = 200
MAX_SAMPLE_PAIRS = 2000
MAX_SAMPLE_CHARACTERS = 1000  # of each line

# The reasons for dropping a pair. They are keys of cleaning.json and metrics.json.
BLANK = "blank"
COPIED = "copied"
DUPLICATE = "duplicate"
HELD_OUT = "held out"  # the only reason that does not lower the retention rate
LEAKED = "leaked"
NON_TEXT = "non-text"
NUMBER_MISMATCH = "number mismatch"
SWAPPED = "swapped"
TOO_LONG = "too long"
TOO_MANY_CELLS = "too many cells"
UNEQUAL_LENGTH = "unequal in length"
WRONG_LANGUAGE = "wrong language"

# The setting that turns each filter off.
DISABLING_SETTINGS = {
    COPIED: "data.drop_copied=false",
    DUPLICATE: "data.drop_duplicates=false",
    LEAKED: "data.drop_leaked=false",
    NON_TEXT: "data.drop_non_text=false",
    NUMBER_MISMATCH: "data.drop_number_mismatch=false",
    SWAPPED: "data.drop_swapped=false",
    TOO_LONG: "data.max_words=null",
    UNEQUAL_LENGTH: "data.max_ratio=null",
    WRONG_LANGUAGE: "data.drop_wrong_language=false",
}

TOO_MANY_CELLS_REMEDY = "Give every column a header, and remove any tabs from the sentences."


class CorpusProfile(NamedTuple):
    """The properties of a corpus on which the filters of its pairs depend."""

    typical_ratio: float = 1.0  # of target length to source length
    is_untranslated: bool = False


DEFAULT_PROFILE = CorpusProfile()


@dataclass
class FilterStatistics:
    """The numbers of pairs read and dropped for one language pair. The mappings are by reason."""

    read_count: int = 0
    drop_counts: Counter[str] = field(default_factory=Counter)
    skip_counts: Counter[str] = field(default_factory=Counter)  # of entries that are not pairs
    dropped_examples: dict[str, list[list[str]]] = field(default_factory=dict)
    listener: DropListener | None = None  # receives every dropped pair

    @property
    def kept_count(self) -> int:
        """The number of pairs that were read and not dropped."""
        return self.read_count - self.drop_counts.total()

    def drop_pairs(self, pairs: pa.Table, drop_mask: np.ndarray, reason: str) -> pa.Table:
        """Return `pairs` without the rows in `drop_mask` [N], and count those under `reason`."""
        if not drop_mask.any():
            return pairs
        dropped = pairs.filter(drop_mask)
        rows = zip(dropped["source"].to_pylist(), dropped["target"].to_pylist(), strict=True)
        self.record_drops(reason, [list(row) for row in rows])
        return pairs.filter(~drop_mask)

    def record_drops(self, reason: str, rows: list[list[str]]) -> None:
        """Count the [source, target] `rows` under `reason`, and pass them to the listener."""
        self._add_counts(reason, len(rows), rows[:MAX_EXAMPLES_PER_REASON])
        if self.listener:
            self.listener(reason, rows)

    def _add_counts(self, reason: str, pair_count: int, examples: list[list[str]]) -> None:
        self.drop_counts[reason] += pair_count
        truncated = [[text[:MAX_EXAMPLE_CHARACTERS] for text in example] for example in examples]
        # Sorted, so that the result is independent of the order in which workers finish.
        merged = sorted(self.dropped_examples.get(reason, []) + truncated)
        self.dropped_examples[reason] = merged[:MAX_EXAMPLES_PER_REASON]

    def merge_from(self, other: "FilterStatistics") -> None:
        """Add the counts and examples of `other` to these."""
        self.read_count += other.read_count
        self.skip_counts += other.skip_counts
        for reason, pair_count in other.drop_counts.items():
            self._add_counts(reason, pair_count, other.dropped_examples[reason])

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics under the keys that cleaning.json stores."""
        return {
            "read": self.read_count,
            "kept": self.kept_count,
            "dropped": self.drop_counts,
            "skipped": self.skip_counts,
            "examples": self.dropped_examples,
        }


def normalize_lines(lines: list[str]) -> pa.Array:
    """Return `lines` as `pretokenizer.normalize_text` would, without importing TensorFlow."""
    # Arrow's utf8_normalize is not used, because in some versions it composes nothing.
    composed = pa.array([unicodedata.normalize("NFC", line) for line in lines], pa.string())
    return pc.ascii_trim(pc.replace_substring_regex(composed, WHITESPACE_PATTERN, " "), " ")


def normalize_target_lines(lines: list[str]) -> pa.Array:
    """Return `lines` as `normalize_lines` does, but with their inner no-break spaces."""
    composed = pa.array([unicodedata.normalize("NFC", line) for line in lines], pa.string())
    spaced = pc.replace_substring_regex(composed, BREAKING_WHITESPACE_PATTERN, " ")
    return pc.utf8_trim(spaced, " \u00a0\u202f")


def read_pairs(block: PairBlock, statistics: FilterStatistics) -> pa.Table:
    """Return the normalized pairs of `block` that have no blank side, and update `statistics`."""
    statistics.read_count += len(block.sources) + len(block.malformed_rows)
    statistics.skip_counts += Counter(block.skipped)
    if block.malformed_rows:
        rows = [[row.cells[0], "\t".join(row.cells[1:])] for row in block.malformed_rows]
        statistics.record_drops(TOO_MANY_CELLS, rows)
    pairs = pa.table(
        {"source": normalize_lines(block.sources), "target": normalize_target_lines(block.targets)}
    )
    blank_mask = pc.or_(pc.equal(pairs["source"], ""), pc.equal(pairs["target"], ""))
    return statistics.drop_pairs(pairs, np.array(blank_mask, bool), BLANK)


def filter_pairs(
    pairs: pa.Table,
    settings: DataSettings,
    statistics: FilterStatistics,
    profile: CorpusProfile = DEFAULT_PROFILE,
) -> pa.Table:
    """Return the `pairs` that pass the length and content filters of `settings`.

    `profile` describes their corpus. The other pairs are counted in `statistics`.
    """
    if settings.max_words is not None:
        overlong_mask = length_filters.find_overlong_pairs(pairs, settings.max_words)
        pairs = statistics.drop_pairs(pairs, overlong_mask, TOO_LONG)
    if settings.drop_copied:
        copied_mask = content_filters.find_copied_pairs(
            pairs, keep_labels=not profile.is_untranslated
        )
        pairs = statistics.drop_pairs(pairs, copied_mask, COPIED)
    if settings.max_ratio is not None:
        unequal_mask = length_filters.find_unequal_pairs(
            pairs, profile.typical_ratio, settings.max_ratio
        )
        pairs = statistics.drop_pairs(pairs, unequal_mask, UNEQUAL_LENGTH)
    if settings.drop_non_text:
        pairs = statistics.drop_pairs(pairs, content_filters.find_non_text_pairs(pairs), NON_TEXT)
    if settings.drop_number_mismatch:
        pairs = statistics.drop_pairs(pairs, find_number_mismatches(pairs), NUMBER_MISMATCH)
    return pairs


def read_sample(
    paths: Iterable[str], language_pair: str, settings: DataSettings
) -> tuple[pa.Table, CorpusProfile]:
    """Return the first `language_pair` pairs of the corpora `paths`, and the profile of those.

    Only the pairs that pass `filter_pairs` with `settings` are returned.
    """
    rows = (
        (source[:MAX_SAMPLE_CHARACTERS], target[:MAX_SAMPLE_CHARACTERS])
        for path in paths
        for block in read_corpus(path, split_language_pair(language_pair), settings.encoding)
        for source, target in zip(block.sources, block.targets, strict=True)
    )
    sample_rows = list(islice(rows, MAX_SAMPLE_PAIRS))
    sources = [source for source, _ in sample_rows]
    targets = [target for _, target in sample_rows]
    statistics = FilterStatistics()
    pairs = read_pairs(PairBlock(sources, targets, {}), statistics)
    profile = CorpusProfile(
        typical_ratio=length_filters.estimate_typical_ratio(pairs),
        is_untranslated=content_filters.is_untranslated_corpus(pairs),
    )
    return filter_pairs(pairs, settings, statistics, profile), profile


def describe_reason(reason: str) -> str:
    """Return `reason`, with the setting that turns its filter off."""
    setting = DISABLING_SETTINGS.get(reason)
    return f"{reason} (off with {setting})" if setting else reason


def check_retention_rate(
    statistics_by_pair: Mapping[str, FilterStatistics], corpora: Corpora
) -> None:
    """Raise InputError if `statistics_by_pair` shows that too few pairs of `corpora` were kept."""
    min_kept = corpora.data.min_kept
    for language_pair in corpora.pairs:
        statistics = statistics_by_pair[language_pair]
        paths = ", ".join(corpora.list_training_paths(language_pair))
        if not statistics.read_count:
            raise InputError(
                f"{paths} contains no {language_pair} sentence pairs. Check data.train and pair."
            )
        retained_count = statistics.kept_count + statistics.drop_counts[HELD_OUT]
        if statistics.kept_count and retained_count >= min_kept * statistics.read_count:
            continue
        drop_counts = statistics.drop_counts.most_common()
        reasons = ", ".join(f"{count:,} {describe_reason(reason)}" for reason, count in drop_counts)
        main_reason, _ = drop_counts[0]
        raise InputError(
            f"Cleaning keeps only {statistics.kept_count:,} of the {statistics.read_count:,} "
            f"{language_pair} pairs in {paths}: {reasons}. {_get_remedy(main_reason)} "
            "`backwords preview --dropped FILE` lists the dropped pairs. To accept this rate, "
            f"lower data.min_kept (now {min_kept:g})."
        )


def _get_remedy(drop_reason: str) -> str:
    if drop_reason == TOO_MANY_CELLS:
        return TOO_MANY_CELLS_REMEDY
    if drop_reason == WRONG_LANGUAGE:
        return "Check that `pair` names the languages of the source and the target, in that order."
    return (
        "Check that the two sides are translations of each other, and that the validation, "
        "test and regression sets are not the training set."
    )

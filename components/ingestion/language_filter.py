"""Finds lines that are not in their declared language, with the CLD2 language identifier.

CLD2 takes about 10 microseconds for a line. So a byte trigram model of the corpus' own text screens
the lines, and CLD2 reads only the least typical ones. N is the number of lines.
"""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pycld2

from backwords.components.corpora.language_tags import get_primary_subtag, infer_script
from backwords.components.ingestion.line_bytes import TRIGRAM_HASH_RANGE, hash_trigrams

MIN_TEXT_BYTES = 24  # CLD2 is unreliable on less text
MIN_EXPECTED_PERCENT = 20  # a line with this much of its declared language is kept
SCREENING_TRIGRAM_COUNT = 96
MIN_SCREENING_LINES = 200  # with a smaller sample, CLD2 reads every line
IDENTIFIED_FRACTION = 0.1  # of the lines in the declared language
SMOOTHING_COUNT = 0.1
MAX_SHARED_FRACTION = 0.8  # a line that shares more of its words with the other side is a copy
MIN_RECOGNIZED_FRACTION = 0.3  # of a sample, in the declared language
MIN_MISLABELED_FRACTION = 0.6  # of a sample, in one other language

# CLD2 confuses the languages of a group, so none counts as wrong for another.
RELATED_LANGUAGES = (
    "af nl fy",
    "am ti",
    "as bn",
    "az tr",
    "ba tt",
    "bg mk",
    "bho hi mr ne sa",
    "bo dz",
    "bs hr sr",
    "ca oc",
    "ceb fil war",
    "co it",
    "crs ht mfe",
    "cs sk",
    "da nb nn no",
    "en sco",
    "es gl",
    "fa ps",
    "gl pt",
    "id jv ms su",
    "mk sr",
    "nr ss xh zu",
    "nso st tn",
    "rn rw",
)
_CODES_BY_NAME = dict(pycld2.LANGUAGES)
# Maps a language subtag to the code that CLD2 has for it.
_CLD2_CODES = {
    get_primary_subtag(code): code
    for code in sorted((_CODES_BY_NAME[name] for name in pycld2.DETECTED_LANGUAGES), reverse=True)
    # "xx" codes are scripts. CLD2 has only Sorani Kurdish, and takes Kurmanji for Turkish.
    if not code.startswith("xx") and code != "ku"
} | {"nb": "no"}
# Variables, options, paths and identifiers, which look like English in any language.
_CODE_PATTERN = re.compile(r"(?<!\S)(?:-|\S*[%_/\\=<>{}\[\]$@|`])\S*")
_WORD_PATTERN = re.compile(r"\w{4,}")
_KANA_PATTERN = re.compile(r"[\u3041-\u30fa]")


class TrigramScreen(NamedTuple):
    """Recognizes lines that resemble a sample of one language."""

    log_counts: np.ndarray  # [TRIGRAM_HASH_RANGE]; 0 for padding
    min_score: float

    def compute_scores(self, lines: pa.ChunkedArray) -> np.ndarray:
        """Return the mean log count [N] of the first trigrams of each of `lines`."""
        totals = self.log_counts.take(hash_trigrams(lines, SCREENING_TRIGRAM_COUNT)).sum(axis=1)
        return totals / (pc.binary_length(lines).to_numpy() - 2).clip(1, SCREENING_TRIGRAM_COUNT)


class LanguageFilter(NamedTuple):
    """Checks the language of one side of a corpus."""

    language: str | None  # a key of _CLD2_CODES; None disables the filter
    screen: TrigramScreen | None = None

    def find_wrong_lines(
        self, lines: pa.ChunkedArray, other_lines: pa.ChunkedArray, other_filter: "LanguageFilter"
    ) -> np.ndarray:
        """Return a mask [N] of the `lines` that are clearly in another language.

        `other_lines` [N] and `other_filter` are those of the other side of the pairs.
        """
        wrong_mask = np.zeros(len(lines), bool)
        if self.language is None:
            return wrong_mask
        doubtful_mask = pc.binary_length(lines).to_numpy() >= MIN_TEXT_BYTES
        if self.screen:
            doubtful_mask &= self.screen.compute_scores(lines) < self.screen.min_score
        doubtful_lines = lines.filter(doubtful_mask)
        # CLD2 favors English. The corpus' own text tells its two languages apart more reliably.
        resembles_own_side = np.zeros(len(doubtful_lines), bool)
        if self.screen and other_filter.screen:
            own_scores = self.screen.compute_scores(doubtful_lines)
            resembles_own_side = own_scores > other_filter.screen.compute_scores(doubtful_lines)

        for index, line, is_own_side in zip(
            np.flatnonzero(doubtful_mask),
            doubtful_lines.to_pylist(),
            resembles_own_side,
            strict=True,
        ):
            identified = _identify_language(line, self.language)
            if identified in (self.language, None):
                continue
            if identified == other_filter.language and is_own_side:
                continue
            text = _remove_untranslatable_words(line, other_lines[index].as_py())
            wrong_mask[index] = _identify_language(text, self.language) not in (self.language, None)
        return wrong_mask


DISABLED_LANGUAGE_FILTER = LanguageFilter(None)


def fit_language_filter(sample: pa.ChunkedArray, language_tag: str) -> LanguageFilter:
    """Return the filter for lines in `language_tag`, of which `sample` has some.

    The filter is disabled for a language or script that CLD2 lacks. It is also disabled if CLD2
    finds neither that language nor one other in `sample`, as with romanized text.
    """
    language = get_primary_subtag(language_tag)
    has_usual_script = infer_script(language_tag) == infer_script(language)
    if language not in _CLD2_CODES or not (has_usual_script or language in ("sr", "zh")):
        return DISABLED_LANGUAGE_FILTER
    sample = sample.filter(pc.binary_length(sample).to_numpy() >= MIN_TEXT_BYTES)
    identified = [
        _identify_language(line, language, best_effort=False) for line in sample.to_pylist()
    ]
    line_counts = Counter(filter(None, identified))
    is_recognized = line_counts[language] >= MIN_RECOGNIZED_FRACTION * len(sample)
    is_mislabeled = max(line_counts.values(), default=0) >= MIN_MISLABELED_FRACTION * len(sample)
    if not is_recognized and not is_mislabeled:
        return DISABLED_LANGUAGE_FILTER

    is_expected = [
        result == language or _identify_language(line, language) == language
        for line, result in zip(sample.to_pylist(), identified, strict=True)
    ]
    lines = sample.filter(np.array(is_expected, bool))
    if len(lines) < MIN_SCREENING_LINES:
        return LanguageFilter(language)
    # Fit on the first lines, and set the threshold on the rest: neighbors share their topic.
    fitted_count = 3 * len(lines) // 4
    trigrams = hash_trigrams(lines[:fitted_count], SCREENING_TRIGRAM_COUNT)
    counts = np.bincount(trigrams.ravel(), minlength=TRIGRAM_HASH_RANGE)
    log_counts = np.log(counts + SMOOTHING_COUNT).astype(np.float32)
    log_counts[0] = 0
    scores = TrigramScreen(log_counts, 0.0).compute_scores(lines[fitted_count:])
    min_score = float(np.quantile(scores, IDENTIFIED_FRACTION))
    return LanguageFilter(language, TrigramScreen(log_counts, min_score))


def _remove_untranslatable_words(line: str, other_line: str) -> str:
    """Return `line` without code, and without the names and terms that `other_line` also has."""
    text = _CODE_PATTERN.sub("", line)
    words = set(_WORD_PATTERN.findall(text.lower()))
    shared_words = words.intersection(_WORD_PATTERN.findall(other_line.lower()))
    if len(shared_words) > MAX_SHARED_FRACTION * len(words):
        return text
    return _WORD_PATTERN.sub(
        lambda match: "" if match[0].lower() in shared_words else match[0], text
    )


def _identify_language(line: str, expected_language: str, best_effort: bool = True) -> str | None:
    """Return the language of `line`, or None if it is uncertain.

    The result is `expected_language` also for a related language, and for a mixture that has it.
    With `best_effort`, CLD2 accepts little evidence, and favors `expected_language`.
    """
    options = {"bestEffort": True, "hintLanguage": _CLD2_CODES[expected_language]}
    try:
        is_reliable, text_bytes, results = pycld2.detect(
            line, isPlainText=True, **(options if best_effort else {})
        )
    except pycld2.error:  # CLD2 rejects noncharacters
        return None
    if not is_reliable or text_bytes < MIN_TEXT_BYTES:
        return None
    accepted_languages = _list_accepted_languages(expected_language)
    if expected_language in ("ja", "zh") and not _KANA_PATTERN.search(line):
        accepted_languages |= {"ja", "zh"}  # Han characters alone can be either language
    for _, code, percent, _ in results:
        if percent >= MIN_EXPECTED_PERCENT and get_primary_subtag(code) in accepted_languages:
            return expected_language
    _, code, _, _ = results[0]
    return None if code == "un" else get_primary_subtag(code)


@cache
def _list_accepted_languages(language: str) -> frozenset[str]:
    groups = [group for group in map(str.split, RELATED_LANGUAGES) if language in group]
    return frozenset([language]).union(*groups)

"""Reranks another system's n-best lists with a model's log probabilities, and tunes the weight."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from backwords.serving.evaluation.bleu import compute_bleu, compute_bleu_statistics
from backwords.serving.rescoring.moses_escapes import EscapeConverter
from backwords.serving.rescoring.nbest_format import FEATURE_NAME, NBestList, format_entry
from backwords.serving.settings import LineStatus, truncate_line
from backwords.serving.translator import Score, Translator
from backwords.trainer.utils.errors import InputError

DEFAULT_WEIGHT = 0.5
CANDIDATE_WEIGHTS = np.linspace(0, 1, 51)
# A group of lists is scored as soon as it reaches either size.
GROUP_ENTRY_COUNT = 2000
GROUP_CHARACTER_COUNT = 16 << 20
MAX_PAIRS_PER_CALL = 2 * GROUP_ENTRY_COUNT


class RescoredList(NamedTuple):
    """An n-best list with the model's scores.

    The methods take `weight`, from 0 to 1: the share of the model's log probability in the
    interpolated score. The list's original total has the remaining share.
    """

    nbest: NBestList
    log_probs: np.ndarray  # [entries]; the model's log probability of each entry
    status: LineStatus  # OK unless the model rejected every entry

    def interpolate_scores(self, weight: float) -> np.ndarray:
        """Return each entry's score at `weight`, or its original total if the list was rejected."""
        original_totals = np.array([entry.total for entry in self.nbest.entries])
        # Either score may be -inf, which a zero weight would turn into NaN.
        if self.status != LineStatus.OK or weight == 0:
            return original_totals
        if weight == 1:
            return self.log_probs
        return weight * self.log_probs + (1 - weight) * original_totals

    def select_best_text(self, weight: float) -> str:
        """Return the text of the best entry at `weight`, or "" if the list is empty."""
        if not self.nbest.entries:
            return ""
        return self.nbest.entries[self.interpolate_scores(weight).argmax()].text

    def format_lines(self, weight: float) -> Iterator[str]:
        """Yield the n-best lines reranked at `weight`, with the log probability as a feature."""
        scores = self.interpolate_scores(weight)
        for index in np.argsort(-scores, kind="stable"):
            entry = self.nbest.entries[index]
            features = f"{entry.features} {FEATURE_NAME} {self.log_probs[index]:.4f}".strip()
            rescored_entry = entry._replace(features=features, total=scores[index])
            yield format_entry(self.nbest.sentence_index, rescored_entry)


def score_nbest_lists(
    translator: Translator, nbest_lists: Iterable[NBestList], to: str | None = None
) -> Iterator[RescoredList]:
    """Yield each of `nbest_lists` with the log probabilities that `translator` assigns.

    `to` is the target language. Whole lists are scored together, so that the model encodes each
    unique source once.
    """
    convert_text = EscapeConverter(translator, to).convert_text
    for group in _group_lists(nbest_lists):
        pairs = [
            (convert_text(nbest.source), convert_text(entry.text))
            for nbest in group
            for entry in nbest.entries
        ]
        group_scores = _score_pairs(translator, pairs, to)
        for nbest in group:
            scores = [next(group_scores) for _ in nbest.entries]
            status = min((score.status for score in scores), default=LineStatus.OK)
            yield RescoredList(nbest, np.array([score.log_prob for score in scores]), status)


def _group_lists(nbest_lists: Iterable[NBestList]) -> Iterator[list[NBestList]]:
    group = []
    entry_count = 0
    character_count = 0
    for nbest in nbest_lists:
        group.append(nbest)
        entry_count += max(len(nbest.entries), 1)
        character_count += len(nbest.source) + sum(entry.character_count for entry in nbest.entries)
        if entry_count >= GROUP_ENTRY_COUNT or character_count >= GROUP_CHARACTER_COUNT:
            yield group
            group = []
            entry_count = 0
            character_count = 0
    yield group


def _score_pairs(
    translator: Translator, pairs: list[tuple[str, str]], to: str | None
) -> Iterator[Score]:
    # A request repeats the source for every entry, so chunking and truncation bound its memory.
    for start in range(0, len(pairs), MAX_PAIRS_PER_CALL):
        chunk = pairs[start : start + MAX_PAIRS_PER_CALL]
        sources = [truncate_line(source) for source, _ in chunk]
        targets = [truncate_line(target) for _, target in chunk]
        yield from translator.score(sources, targets, to)


class _BleuAccumulator:
    """Sums the BLEU statistics of several systems, each of which selects one entry per list."""

    def __init__(self, references: Iterable[str], reference_name: str, language: str) -> None:
        self.references = iter(references)
        self.reference_name = reference_name
        self.language = language
        self.summed_statistics: np.ndarray | None = None  # [systems, 11]

    def compare_with_next_reference(
        self, texts: Iterable[str], source: str
    ) -> dict[str, np.ndarray]:
        """Consume the reference of `source`, and return the BLEU statistics of each of `texts`."""
        reference = next(self.references, None)
        if reference is None:
            if source.strip():
                raise InputError(f"{self.reference_name} has fewer lines than its source.")
            reference = ""  # A trailing blank source line needs no reference.
        unique_texts = list(dict.fromkeys(texts))
        references = [reference] * len(unique_texts)
        statistics = compute_bleu_statistics(unique_texts, references, self.language)
        return dict(zip(unique_texts, statistics, strict=True))

    def add_statistics(self, statistics_by_system: list[np.ndarray]) -> None:
        """Add one sentence's `statistics_by_system` to the sums."""
        if self.summed_statistics is None:
            self.summed_statistics = np.array(statistics_by_system)
        else:
            self.summed_statistics += statistics_by_system

    def compute_scores(self) -> list[float]:
        """Return the corpus BLEU of each system. Call this after the last list."""
        if any(line.strip() for line in self.references):
            raise InputError(f"{self.reference_name} has more lines than its source.")
        if self.summed_statistics is None:
            raise InputError(f"{self.reference_name} is empty.")
        return [compute_bleu(statistics[None]) for statistics in self.summed_statistics]


def tune_weight(
    rescored_lists: Iterable[RescoredList],
    references: Iterable[str],
    reference_name: str,
    language: str,
) -> float:
    """Return the weight that maximizes BLEU. Ties go to the weight nearest `DEFAULT_WEIGHT`.

    Args:
        rescored_lists: The scored lists of the tuning set.
        references: The reference translation for each list.
        reference_name: The name of the reference file, for error messages.
        language: The target language.
    """
    accumulator = _BleuAccumulator(references, reference_name, language)
    for rescored in rescored_lists:
        best_texts = [rescored.select_best_text(weight) for weight in CANDIDATE_WEIGHTS]
        statistics = accumulator.compare_with_next_reference(best_texts, rescored.nbest.source)
        accumulator.add_statistics([statistics[text] for text in best_texts])
    bleu_by_weight = dict(
        zip(CANDIDATE_WEIGHTS.tolist(), accumulator.compute_scores(), strict=True)
    )
    return max(
        bleu_by_weight, key=lambda weight: (bleu_by_weight[weight], -abs(weight - DEFAULT_WEIGHT))
    )


class BleuComparison(_BleuAccumulator):
    """Compares the BLEU of the original first entries, the reranked ones, and the oracle.

    The oracle selects the entry with the highest sentence BLEU from each list.
    """

    def add_list(self, rescored: RescoredList, weight: float) -> None:
        """Add the next list, `rescored`, reranked at `weight`."""
        texts = [entry.text for entry in rescored.nbest.entries] or [""]
        statistics = self.compare_with_next_reference(texts, rescored.nbest.source)
        oracle_statistics = max(statistics.values(), key=compute_bleu)
        self.add_statistics(
            [statistics[texts[0]], statistics[rescored.select_best_text(weight)], oracle_statistics]
        )

    def format_summary(self) -> str:
        """Return one line with the three BLEU scores."""
        original, rescored, oracle = self.compute_scores()
        return f"BLEU: first choices {original:.2f}, rescored {rescored:.2f}, oracle {oracle:.2f}"

"""Configures sacreBLEU for a target language, and computes BLEU from per-sentence statistics."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU

from backwords.trainer.text.locales import get_base_language

MAX_NGRAM_ORDER = 4
# These languages have no spaces, so the default tokenizer would score even a perfect translation 0.
TOKENIZER_BY_LANGUAGE = {"zh": "zh"} | dict.fromkeys(("ja", "yue", "th", "lo", "km", "my"), "char")


def create_bleu_metric(references: Sequence[str], *languages: str) -> BLEU:
    """Return the corpus BLEU metric for `references`, which are in the target `languages`.

    If no reference has four tokens, as in a glossary, only the n-gram orders that occur count.
    """
    tokenizer_name = _select_tokenizer(languages)
    tokenize = BLEU(tokenize=tokenizer_name).tokenizer
    all_short = all(len(tokenize(line).split()) < MAX_NGRAM_ORDER for line in references)
    return BLEU(force=True, tokenize=tokenizer_name, effective_order=all_short)


def compute_bleu_statistics(
    translations: Sequence[str], references: Sequence[str], language: str
) -> np.ndarray:
    """Return the BLEU statistics of each of `translations` against its line of `references`.

    This is the slow part of BLEU. The rows are additive, so `compute_bleu` can then score any
    subset of sentences cheaply. `language` selects the tokenizer.

    Returns:
        An array [sentences, 11]. A row holds four n-gram match counts, four n-gram totals, the
        translation length, the reference length, and 1 if the reference has at least four tokens.
    """
    metric = BLEU(tokenize=_select_tokenizer([language]), effective_order=True)
    rows = []
    for translation, reference in zip(translations, references, strict=True):
        score = metric.sentence_score(translation, [reference])
        is_long_reference = score.ref_len >= MAX_NGRAM_ORDER
        rows.append([*score.counts, *score.totals, score.sys_len, score.ref_len, is_long_reference])
    return np.array(rows, int)


def compute_bleu(statistics: np.ndarray) -> float:
    """Return BLEU from `statistics`, which `compute_bleu_statistics` returned.

    A matrix gives the corpus BLEU of `create_bleu_metric`. A single row gives sentence BLEU.
    """
    column_sums = np.atleast_2d(statistics).sum(0).tolist()
    *ngram_counts, translation_length, reference_length, long_reference_count = column_sums
    return BLEU.compute_bleu(
        correct=ngram_counts[:MAX_NGRAM_ORDER],
        total=ngram_counts[MAX_NGRAM_ORDER:],
        sys_len=translation_length,
        ref_len=reference_length,
        smooth_method="exp",
        effective_order=statistics.ndim == 1 or not long_reference_count,
    ).score


def _select_tokenizer(languages: Sequence[str]) -> str | None:
    """Return the tokenizer of the first of `languages` that needs one, or None for the default."""
    for language in languages:
        if tokenizer_name := TOKENIZER_BY_LANGUAGE.get(get_base_language(language)):
            return tokenizer_name
    return None

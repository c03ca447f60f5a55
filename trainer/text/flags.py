"""Flags the translations that look incomplete, repetitive or untranslated."""

import tensorflow as tf

from backwords.trainer.text.character_classes import CJK
from backwords.trainer.text.constants import TranslationFlag
from backwords.trainer.text.protection import ProtectedText
from backwords.trainer.text.string_ops import Pieces, split_pieces

# A translation is flagged below this fraction of its source's length, less the margin.
_MIN_LENGTH_RATIO = 0.65
_LENGTH_MARGIN = 8.0
# A translation is flagged if this many of its word trigrams, and this fraction, are repeats.
_MIN_REPEATED_TRIGRAMS = 2.0
_MIN_REPEATED_FRACTION = 0.15
# A translation is flagged if the source has this many words, and this fraction of them is copied.
_MIN_SOURCE_WORDS = 4.0
_MIN_COPIED_FRACTION = 0.85


def compute_flags(source: ProtectedText, translations: tf.Tensor) -> tf.Tensor:
    """Return a TranslationFlag bit mask [S] for the `translations` [S] of `source`."""
    segment_count = tf.size(translations)
    # The source is listed twice: its spans count in its length, and are not words to translate.
    texts = tf.concat([translations, source.masked_text, source.text], 0)
    words = _split_words(texts)
    row_count = 3 * segment_count

    # A prefix makes equal words of different segments distinct.
    word_ids = tf.unique(tf.strings.as_string(words.rows % segment_count) + words.values).idx
    is_target = tf.cast(words.rows < segment_count, tf.float32)
    in_target = tf.math.unsorted_segment_max(is_target, word_ids, tf.size(word_ids))
    trigrams = tf.strings.join(
        [
            tf.strings.as_string(words.rows),
            words.values,
            tf.roll(words.values, 1, 0),
            tf.roll(words.values, 2, 0),
        ],
        " ",
    )
    _, trigram_ids, trigram_counts = tf.unique_with_counts(trigrams)
    # Names are rightly copied, so only words without a capital count.
    is_common = tf.cast(tf.strings.regex_full_match(words.values, r"[^\p{Lu}]+"), tf.float32)
    features = [
        tf.ones_like(is_common),
        is_common,
        is_common * tf.gather(in_target, word_ids),
        1.0 - 1.0 / tf.cast(tf.gather(trigram_counts, trigram_ids), tf.float32),
    ]
    totals = tf.math.unsorted_segment_sum(tf.stack(features, 1), words.rows, row_count)
    target_totals, masked_totals, source_totals = tf.split(totals, 3)
    target_words, _, _, target_repeats = tf.unstack(target_totals, num=4, axis=1)
    _, common_words, copied_words, _ = tf.unstack(masked_totals, num=4, axis=1)
    target_lengths, _, source_lengths = tf.split(_measure_lengths(texts), 3)

    is_short = target_lengths < _MIN_LENGTH_RATIO * source_lengths - _LENGTH_MARGIN
    # A translation may need twice its source's words, and so twice its repeats.
    excess_repeats = target_repeats - 2.0 * source_totals[:, 3] + 0.01
    is_repetitive = excess_repeats >= tf.maximum(
        _MIN_REPEATED_TRIGRAMS, _MIN_REPEATED_FRACTION * target_words
    )
    is_copied = copied_words >= tf.maximum(_MIN_SOURCE_WORDS, _MIN_COPIED_FRACTION * common_words)
    return (
        tf.where(is_short, int(TranslationFlag.OMISSION), 0)
        + tf.where(is_repetitive, int(TranslationFlag.REPETITION), 0)
        + tf.where(is_copied, int(TranslationFlag.UNTRANSLATED), 0)
    )


def merge_flags(flags: tf.Tensor, line_indices: tf.Tensor, line_count: tf.Tensor) -> tf.Tensor:
    """Return the union [line_count] of the `flags` [S] of each line, given `line_indices` [S].

    Further axes of `flags` are kept.
    """
    bits = tf.bitwise.bitwise_and(flags[..., None], [int(flag) for flag in TranslationFlag])
    line_bits = tf.math.unsorted_segment_max(bits, line_indices, line_count)
    return tf.reduce_sum(tf.maximum(line_bits, 0), -1)


def _split_words(texts: tf.Tensor) -> Pieces:
    """Return the runs of letters in `texts`, where each CJK character is a word."""
    texts = tf.strings.regex_replace(texts, r"[^\pL\pM ]+", " ")
    return split_pieces(tf.strings.regex_replace(texts, f"[{CJK}]", r" \0 "), "")


def _measure_lengths(texts: tf.Tensor) -> tf.Tensor:
    """Return the length of `texts` in Latin letters, a dense character counting as several."""
    texts = tf.strings.regex_replace(texts, r"\p{Han}|[\p{Hiragana}\p{Katakana}ー]{2}", "...")
    # Tamil and Malayalam write a consonant without a vowel as two code points.
    texts = tf.strings.regex_replace(texts, r"\p{Hangul}|  +|..[\x{bcd}\x{d4d}]", "..")
    return tf.cast(tf.strings.length(texts, unit="UTF8_CHAR"), tf.float32)

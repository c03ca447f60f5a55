"""Trains a joint SentencePiece vocabulary from the word counts of a parallel corpus."""

import base64
import io
from collections import Counter
from collections.abc import Sequence

import sentencepiece

from backwords.trainer.tokenizers.constants import (
    ALL_PLACEHOLDERS,
    EOS_ID,
    JOINER,
    NUMBER_TOKEN,
    SENTENCEPIECE_ESCAPES,
    UNK_ID,
)
from backwords.trainer.tokenizers.vocabulary import (
    Subwords,
    Vocabulary,
    add_placeholders,
    format_language_token,
    sort_by_frequency,
)
from backwords.trainer.utils.errors import InputError

MAX_TRAINING_WORDS = 1_000_000
MAX_TRANSLATED_WORDS = 200_000
# A name that occurs at least this often is learned like any other word, and is not copied.
MIN_FREQUENT_WORD_COUNT = 100


def train_subword_vocabulary(
    source_counts: Counter[str],
    target_counts: Counter[str],
    languages: Sequence[str],
    vocab_size: int,
    protect_spans: bool = True,
) -> Vocabulary:
    """Return a BPE vocabulary that the source and the target share.

    Args:
        source_counts: The number of occurrences of each source token.
        target_counts: The number of occurrences of each target token.
        languages: The target languages, each of which gets a language token.
        vocab_size: The maximum number of entries.
        protect_spans: Whether the entries include the placeholders.

    Raises:
        InputError: If the characters of the corpus alone exceed `vocab_size`.
    """
    counts = source_counts + target_counts
    if protect_spans:
        # A lone joiner attaches a span to a word, so it needs a piece even if the corpus has none.
        counts[JOINER] += counts.total() // 1000 + 1
    model_proto = _train_sentencepiece(
        counts,
        languages=languages,
        vocab_size=vocab_size,
        # NUMBER_TOKEN is a piece of every SentencePiece model.
        reserved_count=len(ALL_PLACEHOLDERS) - 1 if protect_spans else 0,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model_proto)
    pieces = [processor.id_to_piece(piece_id) for piece_id in range(len(processor))]
    subwords = Subwords(
        model=base64.b64encode(model_proto).decode(),
        translated=_find_translated_words(source_counts, target_counts),
        copies_names=_corpus_copies_names(source_counts, target_counts),
    )
    vocabulary = Vocabulary(pieces, pieces, languages=list(languages), subwords=subwords)
    return add_placeholders(vocabulary) if protect_spans else vocabulary


def _train_sentencepiece(
    counts: Counter[str], *, languages: Sequence[str], vocab_size: int, reserved_count: int
) -> bytes:
    """Return a serialized SentencePiece model trained on the most frequent words of `counts`."""
    words = sort_by_frequency(counts)[:MAX_TRAINING_WORDS]
    model_writer = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{_escape_word(word)}\t{counts[word]}" for word in words),
            input_format="tsv",
            model_writer=model_writer,
            model_type="bpe",
            vocab_size=vocab_size - reserved_count,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=0.99995,
            # The pretokenizer has already normalized and split the words.
            normalization_rule_name="identity",
            split_by_unicode_script=False,
            eos_id=EOS_ID,
            unk_id=UNK_ID,
            bos_id=-1,
            control_symbols=[*map(format_language_token, languages), NUMBER_TOKEN],
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        if "required_chars" not in str(error):
            raise
        raise InputError(
            f"The corpus has too many distinct characters for vocabulary.subwords={vocab_size}. "
            "Raise vocabulary.subwords."
        ) from error
    return model_writer.getvalue()


def _escape_word(word: str) -> str:
    for original, escaped in SENTENCEPIECE_ESCAPES:
        word = word.replace(original, escaped)
    return word


def _find_translated_words(source_counts: Counter[str], target_counts: Counter[str]) -> list[str]:
    """Return the sorted, lowercased source words that the corpus translates instead of copying."""
    translated_words = {
        word.lower()
        for word in sort_by_frequency(source_counts)[:MAX_TRANSLATED_WORDS]
        if (word.isalpha() and word.islower()) or not _is_copied(word, source_counts, target_counts)
    }
    return sorted(translated_words)


def _corpus_copies_names(source_counts: Counter[str], target_counts: Counter[str]) -> bool:
    """Return whether at least a third of the capitalized words that occur once are copied."""
    rare_names = [
        word
        for word, count in source_counts.items()
        if count == 1 and word != word.lower() and word.lower() not in source_counts
    ]
    copied_count = sum(_is_copied(name, source_counts, target_counts) for name in rare_names)
    return 3 * copied_count >= len(rare_names)


def _is_copied(word: str, source_counts: Counter[str], target_counts: Counter[str]) -> bool:
    """Return whether `word` is infrequent, and occurs at least half as often in the target."""
    source_count = source_counts[word]
    return source_count < MIN_FREQUENT_WORD_COUNT and 2 * target_counts[word] >= source_count

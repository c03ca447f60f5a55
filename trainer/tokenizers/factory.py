"""Selects the tokenizer that matches a vocabulary."""

from collections.abc import Sequence

from backwords.trainer.settings import ModelSettings
from backwords.trainer.tokenizers.subword_tokenizer import SubwordTokenizer
from backwords.trainer.tokenizers.tokenizer import Tokenizer
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.tokenizers.word_tokenizer import WordTokenizer


def create_tokenizer(
    vocabulary: Vocabulary, model_settings: ModelSettings, source_languages: Sequence[str] = ()
) -> Tokenizer:
    """Return the word or subword tokenizer of `vocabulary`, configured for `model_settings`.

    `source_languages` decide how numbers and capitals are read.
    """
    if vocabulary.subwords:
        return SubwordTokenizer(vocabulary, model_settings.reverse_source, source_languages)
    return WordTokenizer(
        vocabulary,
        model_settings.reverse_source,
        has_attention=model_settings.attention,
        source_languages=source_languages,
    )

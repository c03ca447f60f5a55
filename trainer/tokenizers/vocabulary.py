"""The vocabulary of a model, and its file.

The field names of `Vocabulary` and the field order of `Subwords` are part of the file format.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from backwords.trainer.settings import VocabularySettings
from backwords.trainer.tokenizers.constants import (
    ALL_PLACEHOLDERS,
    JOINER,
    SOURCE_PLACEHOLDERS,
    SPECIAL_TOKENS,
    TARGET_PLACEHOLDERS,
    VARIABLE_TOKEN,
)
from backwords.trainer.utils.file_io import read_bytes, write_atomically

VOCABULARY_FILE = "vocabulary.json"
# What `add_placeholders` appends to a word vocabulary. A lone joiner attaches a span to a word.
_SOURCE_SPAN_ENTRIES = (*SOURCE_PLACEHOLDERS, JOINER)
_TARGET_SPAN_ENTRIES = (*TARGET_PLACEHOLDERS, JOINER)


class Subwords(NamedTuple):
    """A SentencePiece model, and the corpus statistics that decide which tokens are copied."""

    model: str  # the serialized SentencePiece model, in Base64
    translated: list[str]  # lowercased source words that are never treated as names
    copies_names: bool  # false if the corpus transliterates names, or capitalizes all nouns


class Vocabulary(NamedTuple):
    """The entries of each side in id order: special tokens, words by frequency, placeholders."""

    source: list[str]
    # One token per language follows the special tokens. It is the decoder's first input.
    target: list[str]
    languages: list[str]  # the target languages
    subwords: Subwords | None = None  # if set, `source` and `target` are equal

    @classmethod
    def from_counts(
        cls,
        source_counts: Counter[str],
        target_counts: Counter[str],
        languages: Sequence[str],
        settings: VocabularySettings,
    ) -> "Vocabulary":
        """Return a word vocabulary of the most frequent tokens of each side.

        Args:
            source_counts: The number of occurrences of each source token.
            target_counts: The number of occurrences of each target token.
            languages: The target languages, each of which gets a language token.
            settings: The maximum size of each side, and the minimum count of a word.
        """

        def select_entries(
            first: list[str], counts: Counter[str], last: Sequence[str], vocab_size: int
        ) -> list[str]:
            last = last if settings.protect_spans else ()
            eligible = {
                word: count
                for word, count in counts.items()
                if count >= settings.min_count and word not in last
            }
            word_count = max(vocab_size - len(first) - len(last), 0)
            return [*first, *sort_by_frequency(eligible)[:word_count], *last]

        source_first = list(SPECIAL_TOKENS)
        target_first = [*SPECIAL_TOKENS, *map(format_language_token, languages)]
        return cls(
            select_entries(source_first, source_counts, _SOURCE_SPAN_ENTRIES, settings.source_size),
            select_entries(target_first, target_counts, _TARGET_SPAN_ENTRIES, settings.target_size),
            list(languages),
        )

    @property
    def protects_spans(self) -> bool:
        """Whether the vocabulary has placeholders, and so whether its text is protected."""
        return VARIABLE_TOKEN in self.target

    @property
    def language_token_ids(self) -> range:
        """The target id of each language token, in the order of `languages`."""
        return range(len(SPECIAL_TOKENS), len(SPECIAL_TOKENS) + len(self.languages))

    @property
    def source_words(self) -> list[str]:
        """The source entries that can be a whole token, by descending frequency."""
        if self.subwords:
            return [piece[1:] for piece in self.source if piece[0] == "▁" and piece[1:]]
        return [word for word in self.source if word not in _SOURCE_SPAN_ENTRIES]

    @property
    def embedding_sizes(self) -> tuple[int | None, int]:
        """The row counts of the source and target embeddings. The first is None if shared."""
        source_vocab_size = None if self.subwords else len(self.source)
        return source_vocab_size, len(self.target)

    def save(self, directory: str) -> None:
        """Write the vocabulary to `VOCABULARY_FILE` in `directory`."""
        content = json.dumps(self._asdict(), ensure_ascii=False)
        write_atomically(f"{directory}/{VOCABULARY_FILE}", content)

    @classmethod
    def load(cls, directory: str) -> "Vocabulary":
        """Return the vocabulary that `save` wrote to `directory`."""
        vocabulary = cls(**json.loads(read_bytes(f"{directory}/{VOCABULARY_FILE}")))
        if vocabulary.subwords:  # JSON stores the tuple as a list.
            return vocabulary._replace(subwords=Subwords(*vocabulary.subwords))
        return vocabulary


def add_placeholders(vocabulary: Vocabulary) -> Vocabulary:
    """Return `vocabulary` with the placeholders that it lacks appended, so that no id changes."""

    def append_missing(entries: list[str], required: Sequence[str]) -> list[str]:
        return entries + [token for token in required if token not in entries]

    if vocabulary.subwords:
        pieces = append_missing(vocabulary.target, ALL_PLACEHOLDERS)
        return vocabulary._replace(source=pieces, target=pieces)
    return vocabulary._replace(
        source=append_missing(vocabulary.source, _SOURCE_SPAN_ENTRIES),
        target=append_missing(vocabulary.target, _TARGET_SPAN_ENTRIES),
    )


def format_language_token(language: str) -> str:
    """Return the token that selects the target `language`, such as `<2fr>`."""
    return f"<2{language}>"


def sort_by_frequency(counts: Mapping[str, int]) -> list[str]:
    """Return the words of `counts` by descending count, with ties in lexicographic order."""
    return sorted(counts, key=lambda word: (-counts[word], word))

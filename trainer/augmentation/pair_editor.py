"""Edits the aligned phrases of one sentence pair, and writes the pair back as text."""

import re
from typing import NamedTuple

from backwords.trainer.tokenizers.constants import JOINER

_APOSTROPHES = ("'", "’", "&apos;")


class Phrase(NamedTuple):
    """The token indices of a source phrase and of its translation."""

    source: range
    target: range


class PairEditor:
    """Holds the tokens `source` and `target`, and `links`, each source token's target index or -1.

    An edit never changes the number of tokens, so the links stay valid.
    """

    def __init__(self, source: list[str], target: list[str], links: list[int]) -> None:
        self.source = source
        self.target = target
        self.links = links
        self._edited_indices: set[int] = set()

    def find_phrase(self, source_indices: range) -> Phrase | None:
        """Return the phrase at `source_indices`, if it is unedited and translates as one unit."""
        if source_indices.start < 0 or self._edited_indices.intersection(source_indices):
            return None
        links = [self.links[index] for index in source_indices]
        if links[0] < 0 or links[-1] < 0:
            return None
        target_indices = range(min(link for link in links if link >= 0), max(links) + 1)
        has_outside_link = any(
            link in target_indices and index not in source_indices
            for index, link in enumerate(self.links)
        )
        if has_outside_link or len(target_indices) > len(source_indices) + 2:
            return None
        if not _has_word_boundaries(self.source, source_indices):
            return None
        if not _has_word_boundaries(self.target, target_indices):
            return None
        return Phrase(source_indices, target_indices)

    def follows_elision(self, phrase: Phrase) -> bool:
        """Return whether an elided word, whose form depends on `phrase`, precedes either side."""
        return any(
            indices.start > 0 and tokens[indices.start - 1].strip(JOINER) in _APOSTROPHES
            for tokens, indices in self._list_sides(phrase)
        )

    def ends_monotonically(self, phrase: Phrase) -> bool:
        """Return whether no link crosses the boundary after `phrase`."""
        return all(
            (index < phrase.source.stop) == (link < phrase.target.stop)
            for index, link in enumerate(self.links)
            if link >= 0
        )

    def replace_phrase(self, phrase: Phrase, source_text: str, target_text: str) -> None:
        """Replace the sides of `phrase` by `source_text` and `target_text`."""
        texts = (source_text, target_text)
        for (tokens, indices), text in zip(self._list_sides(phrase), texts, strict=True):
            left = JOINER * tokens[indices[0]].startswith(JOINER)
            right = JOINER * tokens[indices[-1]].endswith(JOINER)
            tokens[indices.start : indices.stop] = [""] * len(indices)
            tokens[indices.start] = left + text + right
        self._edited_indices.update(phrase.source)

    def wrap_phrase(self, phrase: Phrase, prefix: str, suffix: str) -> None:
        """Put `prefix` before and `suffix` after each side of `phrase`."""
        texts = [
            prefix + join_text(tokens[indices.start : indices.stop]) + suffix
            for tokens, indices in self._list_sides(phrase)
        ]
        self.replace_phrase(phrase, *texts)

    def _list_sides(self, phrase: Phrase) -> list[tuple[list[str], range]]:
        return [(self.source, phrase.source), (self.target, phrase.target)]


def join_text(tokens: list[str]) -> str:
    """Return the text of `tokens`, of which empty ones are skipped."""
    return re.sub(f" ?{JOINER} ?", "", " ".join(filter(None, tokens)))


def _has_word_boundaries(tokens: list[str], indices: range) -> bool:
    """Return whether `indices` start and end with a word that is no part of a compound."""
    if not all(tokens[index].strip(JOINER)[:1].isalpha() for index in (indices[0], indices[-1])):
        return False
    previous = tokens[indices.start - 1] if indices.start else ""
    following = tokens[indices.stop] if indices.stop < len(tokens) else ""
    if following.startswith(JOINER) and following.strip(JOINER) in ("-", *_APOSTROPHES):
        return False
    return not previous.endswith(f"-{JOINER}")

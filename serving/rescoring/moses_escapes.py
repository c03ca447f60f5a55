"""Converts Moses' escapes, such as `&apos;`, to the spelling of a model's training corpus."""

import math
import re
from functools import cached_property

from backwords.serving.translator import Translator

CHARACTERS_BY_ESCAPE = {
    "&amp;": "&",
    "&apos;": "'",
    "&quot;": '"',
    "&lt;": "<",
    "&gt;": ">",
    "&#124;": "|",
    "&#91;": "[",
    "&#93;": "]",
}
ESCAPE_PATTERN = re.compile("|".join(CHARACTERS_BY_ESCAPE))
# The other characters are too rare to be in every vocabulary.
PROBE_ESCAPES = ("&apos;", "&quot;")
PROBE_SOURCE = "a"
UNKNOWN_WORD = "qzxjqzxj"


class EscapeConverter:
    """Unescapes text, unless the model of `translator` learned the escapes in the language `to`."""

    def __init__(self, translator: Translator, to: str | None) -> None:
        self.translator = translator
        self.to = to

    def convert_text(self, text: str) -> str:
        """Return `text` with its escapes spelled as in the training corpus."""
        if not ESCAPE_PATTERN.search(text) or self.is_corpus_escaped:
            return text
        return ESCAPE_PATTERN.sub(lambda match: CHARACTERS_BY_ESCAPE[match[0]], text)

    @cached_property
    def is_corpus_escaped(self) -> bool:
        """Whether the model prefers an escape to its character.

        This is measured through scores, because a remote model does not expose its vocabulary.
        """
        targets = [
            UNKNOWN_WORD,
            *PROBE_ESCAPES,
            *map(CHARACTERS_BY_ESCAPE.__getitem__, PROBE_ESCAPES),
        ]
        scores = self.translator.score([PROBE_SOURCE] * len(targets), targets, self.to)
        # A word vocabulary maps an unseen spelling to the unknown token, which can be probable.
        log_probs = {
            target: -math.inf
            if math.isclose(score.log_prob, scores[0].log_prob, abs_tol=1e-4)
            else score.log_prob
            for target, score in zip(targets, scores, strict=True)
        }
        return any(
            log_probs[escape] > log_probs[CHARACTERS_BY_ESCAPE[escape]] for escape in PROBE_ESCAPES
        )

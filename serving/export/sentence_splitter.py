"""Splits paragraphs into sentences, in TensorFlow ops, for models that do not protect spans."""

import tensorflow as tf

# Final punctuation and any closing quotes, a space, and an uppercase letter after any opening mark.
_BOUNDARY_PATTERN = r"""([.!?…](?: ?[»”]|["')\]’])*) ((?:[«“¿¡"(\[] ?)?\p{Lu})"""
_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Sra|Gen|Sen|Rep|Gov|Lt|Col|Sgt|Capt|Rev|Mme|Mlle|MM|Hr|Nr"
# The period after an initial, an ordinal or a title rarely ends a sentence.
_ABBREVIATION_PATTERN = rf"((?:^|[^\p{{L}}\p{{N}}'’])(?:\p{{L}}|\d\d?|vs|cf|bzw|{_TITLES})\.)\n"


def split_sentences(normalized_text: tf.Tensor) -> tf.RaggedTensor:
    """Return the sentences [B, (sentences)] of each line of `normalized_text` [B].

    A blank line has one empty sentence.
    """
    marked = tf.strings.regex_replace(normalized_text, _BOUNDARY_PATTERN, "\\1\n\\2")
    for _ in range(2):  # Matches cannot overlap, so one pass misses every second initial.
        marked = tf.strings.regex_replace(marked, _ABBREVIATION_PATTERN, r"\1 ")
    return tf.strings.split(marked, "\n")

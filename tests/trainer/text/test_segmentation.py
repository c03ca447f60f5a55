import random

import pytest
import tensorflow as tf

from backwords.trainer.text.joining import join_nbest_segments, join_segments
from backwords.trainer.text.segmentation import split_segments

FRAGMENTS = [
    *("dog", "The", "the", "Mr.", "é", "狗", "कुत्ता", "a)", "1.", "3.5", "-", "#", "*", "**", "_"),
    *(" ", " ", " ", " ", "  ", "\n", "\r\n", "\t", "\xa0", "\u2028", "\u200e", "\x00", "\x1f"),
    *(".", ". ", "?", "。", "…", '"', "»", "(", ")", "[", "](x)", "`", "{", "}", "&quot;", "😀"),
    *("<b>", "</b>", "<i>", "</i>", "<p>", "<br>", "%s", "{n, plural, one {", "} other {", "}}"),
]


def split_lines(lines, **options):
    return split_segments(tf.constant(lines, tf.string), source_languages=["en"], **options)


def decode_all(tensor):
    return [text.decode() for text in tensor.numpy()]


@pytest.mark.parametrize("split_sentences", [True, False])
def test_identity_translation_restores_input(split_sentences):
    generator = random.Random(0)
    lines = ["".join(generator.choices(FRAGMENTS, k=generator.randrange(25))) for _ in range(3000)]
    segments = split_lines(lines, split_sentences=split_sentences)
    assert decode_all(join_segments(segments, segments.text)) == lines
    for text in decode_all(segments.text):
        assert text == text.strip()
        assert any(map(str.isalpha, text))


def test_translation_keeps_line_breaks_and_tabs():
    generator = random.Random(1)
    lines = ["".join(generator.choices(FRAGMENTS, k=20)) for _ in range(2000)]
    segments = split_lines(lines)
    outputs = join_segments(segments, tf.fill(tf.shape(segments.text), "un chien court"))
    for line, output in zip(lines, decode_all(outputs), strict=True):
        # A line break inside a span is part of the span, which this translation drops.
        if "`" not in line and "}" not in line:
            assert (output.count("\n"), output.count("\t")) == (line.count("\n"), line.count("\t"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", []),
        ("--- 3.14 ... %s https://example.org 😀", []),
        ("  A dog\tA cat \n\nA bird\n", ["A dog", "A cat", "A bird"]),
        ("A dog runs\nTwo women sit", ["A dog runs", "Two women sit"]),
        ("A dog runs in\nthe snow", ["A dog runs in\nthe snow"]),
        ("apples\npears", ["apples", "pears"]),
        ("## Dogs\n> - [x] a dog\n1. A cat\nb) A bird", ["Dogs", "a dog", "A cat", "A bird"]),
        ("<li>A dog</li><li>A cat<br>A bird</li>", ["A dog", "A cat", "A bird"]),
        ("<b><i>A dog runs.</i></b>", ["A dog runs."]),
        ("**A dog runs. A cat sleeps.**", ["A dog runs.", "A cat sleeps."]),
        ("<b>A</b> dog <b>runs</b>", ["<b>A</b> dog <b>runs</b>"]),
        ("<file> is missing", ["<file> is missing"]),
        ("{n, plural, one {# dog} other {dogs}} run", ["# dog", "dogs", "run"]),
        (
            "{g, select, f {{n, plural, =0 {none} other {{x} has #}}} other {they}}",
            ["none", "{x} has #", "they"],
        ),
    ],
)
def test_segments_exclude_separators(line, expected):
    assert decode_all(split_lines([line]).text) == expected


def test_sentence_splitting_can_be_disabled():
    segments = split_lines(["- A dog runs. A cat sleeps.\nA bird"], split_sentences=False)
    assert decode_all(segments.text) == ["A dog runs. A cat sleeps.", "A bird"]


@pytest.mark.parametrize(
    ("line", "translations", "expected"),
    [
        ("A dog. A cat.", ["狗。", "猫。"], "狗。猫。"),
        ("A dog.\n A cat.", ["狗。", "猫。"], "狗。\n 猫。"),
        ("狗。猫。", ["A dog.", "A cat."], "A dog. A cat."),
        ("<b>狗。</b>猫。", ["A dog.", "A cat."], "<b>A dog.</b> A cat."),
        ("A dog\n  runs fast", ["Un chien court vite"], "Un chien\n  court vite"),
        ("A dog\nruns {a b}", ["{a b} court"], "{a b}\ncourt"),
        ("A dog\nruns fast", ["狗跑得快"], "狗跑\n得快"),
    ],
)
def test_join_spaces_and_wraps_translations(line, translations, expected):
    assert decode_all(join_segments(split_lines([line]), tf.constant(translations))) == [expected]


def test_nbest_lists_are_joined_by_rank():
    segments = split_lines(["- A dog. A cat.", "7", "A bird"])
    lines = join_nbest_segments(segments, tf.constant([["a", "b"], ["c", "d"], ["e", "f"]]))
    assert [decode_all(row) for row in lines] == [["- a c", "- b d"], ["7", "7"], ["e", "f"]]


def test_saved_model_handles_empty_batch(tmp_path):
    def translate(lines):
        segments = split_segments(lines, source_languages=["en"])
        return join_segments(segments, tf.strings.upper(segments.text))

    module = tf.Module()
    module.translate = tf.function(translate, [tf.TensorSpec([None], tf.string)], autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert decode_all(loaded.translate(tf.constant([], tf.string))) == []
    assert decode_all(loaded.translate(tf.constant(["<p>a b. Cd</p>"]))) == ["<p>A B. CD</p>"]

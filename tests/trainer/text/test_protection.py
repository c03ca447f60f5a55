import random

import pytest
import tensorflow as tf

from backwords.trainer.text.casing import detect_case_styles, recase_tokens
from backwords.trainer.text.constants import CaseStyle, NumberForm, SpanClass
from backwords.trainer.text.numbers import localize_numbers
from backwords.trainer.text.protection import protect_text
from backwords.trainer.text.restoration import restore_text
from backwords.trainer.text.span_alignment import align_spans
from backwords.trainer.tokenizers.constants import JOINER

FRAGMENTS = [
    *("dog", "Cat", "é", "狗", "3", "1,5", ".", ",", "(", ")", "-", "'", "*", "**", "[", "](x)"),
    *("<b>", "</b>", "<i>", "</i>", "%s", "{a}", "&nbsp;", "😀", "/", "$", "#", " a ", " b "),
]


def protect_line(text, **options):
    return protect_text(tf.constant([text]), **options)


def format_tokens(tokens):
    return " ".join(token.decode() for token in tokens.values.numpy()).replace(JOINER, "~")


def restore_tokens(source, pieces, spans, language="fr"):
    text = restore_text(
        pieces,
        spans,
        case_styles=detect_case_styles(source.masked_text),
        accelerators=source.accelerators,
        languages=tf.fill(tf.shape(source.text), language),
    )
    return [line.decode() for line in text.numpy()]


@pytest.mark.parametrize("split_characters", [False, True])
def test_restoration_inverts_protection(split_characters):
    generator = random.Random(0)
    lines = ["".join(generator.choices(FRAGMENTS, k=generator.randrange(16))) for _ in range(3000)]
    lines = [" ".join(line.split()) for line in lines]
    source = protect_text(tf.constant(lines), split_characters=split_characters)
    spans = source.tokens.with_values(source.span_texts).to_tensor()
    assert restore_tokens(source, " " + source.tokens.to_tensor(), spans) == lines


def test_paired_tags_are_well_nested():
    generator = random.Random(1)
    tags = ["<b>", "</b>", "<i>", "</i>"]
    source = protect_text(tf.constant([" ".join(generator.choices(tags, k=8)) for _ in range(500)]))
    partner_rows = source.tokens.with_values(source.partners).to_list()
    assert sum(partner >= 0 for row in partner_rows for partner in row) > 500
    for tokens, partners in zip(source.tokens.to_list(), partner_rows, strict=True):
        stack = []
        for index, partner in enumerate(partners):
            if partner > index:
                stack.append(index)
            elif partner >= 0:
                assert stack.pop() == partner
                assert tokens[index] == tokens[partner].replace(b"<", b"</")
        assert not stack


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<b> <b> x </b> </b> <img src=a>", [4, 3, -1, 1, 0, -1]),
        ("<b> <i> x </b> </i>", [-1] * 5),
        ("**a *b* c** [d](e)", [6, -1, 4, -1, 2, -1, 0, 9, -1, 7]),
        ("a * b * c", [-1] * 5),
    ],
)
def test_tags_point_to_their_partners(text, expected):
    assert protect_line(text).partners.numpy().tolist() == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("(<b>red</b>), 3rd %s%s%sx", {}, "(~ <b> red </b> ~) ~, 3 ~ rd %s ~ %s ~ %s ~ x"),
        ("\u200ewo\xadman’s\xa0 cafe\u0301", {}, "woman ~'~ s café"),
        ("`cafe\u0301  ’` x", {}, "`cafe\u0301  ’` x"),
        ("l’eau\xa0!", {"is_target": True}, "l ~’~ eau ~\xa0 ~!"),
        ("man &apos;s", {}, "man &apos;~ s"),
        ("狗在跑。", {"split_characters": True}, "狗 ~在 ~跑 ~。"),
        ("E&xit", {}, "Exit"),
        ("_File", {}, "File"),
        ("R&D", {}, "R ~&~ D"),
    ],
)
def test_tokens_are_folded_and_carry_joiners(text, options, expected):
    assert format_tokens(protect_line(text, **options).tokens) == expected


@pytest.mark.parametrize(
    ("text", "output", "language", "expected"),
    [
        ("A CAT %s", "kedi %s", "tr", "KEDİ %s"),
        ("A CAT %s", "kedi %s", "de", "KEDI %s"),
        ("E&xit", "Quitter", "fr", "&Quitter"),
        ("C_urrent Page", "Page courante", "fr", "Page co_urante"),
        ("Open %s &slowly", "%s ouv&rir", "fr", "%s &ouvrir"),
        ("E&xit", "終了", "ja", "終了(&X)"),
    ],
)
def test_restoration_applies_capitals_and_accelerators(text, output, language, expected):
    pieces = tf.constant([output.split()])
    spans = tf.where(pieces == "%s", pieces, "")
    assert restore_tokens(protect_line(text), " " + pieces, spans, language) == [expected]


def test_byte_pieces_cannot_forge_or_corrupt_a_span():
    pieces = tf.constant([[b" a", b"\xef", b"\xb7", b"\x98", b"\x1c", b"\xe2", b"", b"\x80"]])
    spans = tf.constant([[""] * 6 + ["{a  b}", ""]])
    assert restore_tokens(protect_line("x"), pieces, spans) == ["a\ufffd {a  b}"]


@pytest.mark.parametrize(
    ("text", "style", "expected"),
    [
        ("A MAN PAYS %s IN PARIS", CaseStyle.UPPER, "A man pays %s in Paris"),
        ("Two Women Sit on a BBC Bench", CaseStyle.TITLE, "Two women sit on a BBC bench"),
        ("He met Bill in May", CaseStyle.PLAIN, "He met Bill in May"),
        ("In May.", CaseStyle.PLAIN, "In May ~."),
    ],
)
def test_recasing_gives_plain_form(text, style, expected):
    source = protect_line(text)
    styles = detect_case_styles(source.masked_text)
    tokens = recase_tokens(
        source,
        styles,
        source_languages=["en"],
        compute_costs=lambda words: tf.cast(words == "paris", tf.int32),
    )
    assert (styles.numpy()[0], format_tokens(tokens)) == (style, expected)


def localize_spans(spans, sources, target):
    return localize_numbers(
        spans, tf.zeros_like(spans, tf.int32), source_languages=sources, target_languages=[target]
    )


@pytest.mark.parametrize(
    ("sources", "target", "number", "expected"),
    [
        (["en"], "fr", "-1,250.75", "-1\u202f250,75"),
        (["en"], "de", "3,400,118", "3.400.118"),
        (["fr"], "en", "1 250,75", "1,250.75"),
        (["en", "de"], "fr", "2.5", "2,5"),
        (["en", "de"], "fr", "1.250", "1.250"),
        (["en"], "xx", "2.5", "2.5"),
        (["de"], "en", "192.168.100.200", "192.168.100.200"),
        *((["en"], "de", text, text) for text in ("1.2.3", "09.03", "10:45", "1,2", "5 200")),
    ],
)
def test_localization_preserves_value(sources, target, number, expected):
    assert localize_spans(tf.constant([number]), sources, target).numpy()[0].decode() == expected


def test_alignment_finds_source_and_form_of_each_span():
    source = protect_text(tf.constant(["no 7", "%s has 3.11 and 1,250.5 and %s"]))
    target = protect_text(tf.constant(["sept", "1 250,5 %s 3.11 %s 7"]), is_target=True)
    alignment = align_spans(source, target, localize_spans(source.span_texts, ["en"], "fr"))
    assert alignment.source_indices.numpy().tolist() == [-1, 4, 0, 2, 6, -1]
    assert (alignment.number_forms.numpy() == NumberForm.LOCALIZED).nonzero()[0].tolist() == [1]
    unaligned = ~alignment.is_aligned & (source.classes != SpanClass.NONE)
    assert source.tokens.values[unaligned].numpy().tolist() == [b"7"]

import pytest
import tensorflow as tf

from backwords.trainer.text.constants import SpanClass
from backwords.trainer.text.protection import protect_text
from backwords.trainer.text.span_patterns import SPAN_PATTERNS

EXAMPLES = {
    "code": ["`make  clean`", "``a ` b``", "```\nx = 1\n```"],
    "icu_syntax": ["{n, plural, offset:1 =0 {", "} other {", "}}"],
    "comment": ["<!-- a. B -->", '<?xml version="1.0"?>'],
    "empty_tag": ["<br/>", '<img src="a.png" alt="A > B" />'],
    "opening_tag": ["<b>", "<a href='x'  title=\"A. B\" hidden>", "<0>", "[url=x]"],
    "closing_tag": ["</b>", "</xliff:g>", "[/url]"],
    "link_target": ["](https://example.org/a_(b))"],
    "url": ["https://example.org/a_(b)?c=1&d=%20#e", "www.example.org", "mailto:a@example.org"],
    "email": ["josé@example.org", "a.b+c@mail.example.co.uk"],
    "entity": ["&nbsp;", "&#39;", "&#x1F600;", "&amp;"],
    "escape": ["%%", r"\n", r"\u00e9"],
    "percent_variable": ["%PATH%", "%count%", "%#@files@"],
    "named_printf": ["%(name)s", "%1$@", "%2$.2f", "%<count>d"],
    "printf": ["%s", "%n", "%'d", "%-10.3lf", "%.*s", "%llu", "%@", "%<PRIu64>"],
    "qt_argument": ["%1", "%L2"],
    "empty_braces": ["{}", "{:.2f}"],
    "braces": ["{0, number}", "{{ a | b }}", "{ -brand }", "${x}", "{{{x}}}", "{% now 'Y' %}"],
    "template_tag": ["<%= user.name %>"],
    "sigil_variable": ["$name", ":name", "__count__", "$(CC)", "$USER$"],
    "path": ["/usr/src", "~/.config/app", "../a/b.c", r"C:\Users\me"],
    "dotted_name": ["dog.jpg", "example.org/dog", "src/main.c", "a.tar.gz", "*.c", "résumé.pdf"],
    "command_line_flag": ["--max-size", "-v"],
    "handle": ["@alice", "#MeToo"],
    "appended_accelerator": ["(&F)"],
    "snake_case": ["MAX_SIZE", "pg_dump", "Num_Lock"],
    "emoji": ["👍🏽", "🇫🇷", "👨‍👩‍👧", "❤️", "1️⃣"],
    "emphasis": ["**", "~~"],
    "timestamp": ["2024-03-09T10:45:00Z"],
    "phone_number": ["+33 1 23 45 67 89", "(555) 123-4567", "06 12 34 56 78"],
    "scientific_number": ["1.5e-3"],
    "alphanumeric": ["MP3", "v1.2.3", "4x4"],
    "number": ["3,400,118", "-5", "−0.5", "1\u202f250,75", "10:45", "555-0142-7788", "-$5", "٣٫٥"],
    "plural_number": ["#"],
}


def list_spans(text):
    protected = protect_text(tf.constant([text]))
    tokens = zip(protected.tokens.values.numpy(), protected.classes.numpy(), strict=True)
    return [(token.decode(), span_class) for token, span_class in tokens if span_class]


@pytest.mark.parametrize("name", SPAN_PATTERNS)
def test_pattern_alone_matches_its_examples(name):
    assert all(tf.strings.regex_full_match(EXAMPLES[name], SPAN_PATTERNS[name].pattern).numpy())


@pytest.mark.parametrize("name", SPAN_PATTERNS)
def test_example_is_one_token_of_its_class(name):
    expected_class = SPAN_PATTERNS[name].span_class
    if expected_class in (SpanClass.OPENING_TAG, SpanClass.CLOSING_TAG):
        expected_class = SpanClass.OTHER  # it has no partner here
    for example in EXAMPLES[name]:
        assert list_spans(f"See {example}, then go.") == [(example, expected_class)]


@pytest.mark.parametrize(
    "text",
    [
        "He said so, e.g. in the U.S. at ten a.m., and/or later -- well...maybe.",
        "L'été/hiver, a-t-il dit : « peut-être », c.-à-d. jamais.",
        "R&D at AT&T [sic] is a <b and c> d case",
        "a man &apos;s &quot; dog &quot; and l&apos; homme",
    ],
)
def test_prose_has_no_spans(text):
    assert list_spans(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("狗https://example.org/a在花园里跑步。", ["https://example.org/a"]),
        ("Go (to https://example.org/a).", ["https://example.org/a"]),
        ("20%off COVID-19", ["20", "19"]),
        ("%dx%d", ["%d", "%d"]),
        ("say &quot;hi&quot;", ["&quot;", "&quot;"]),
    ],
)
def test_span_ends_before_its_neighbors(text, expected):
    assert [span for span, _ in list_spans(text)] == expected

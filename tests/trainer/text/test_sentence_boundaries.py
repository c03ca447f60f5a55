import gzip
import itertools
import json
import lzma
import shutil
import subprocess

import pytest
import tensorflow as tf

from backwords.trainer.text.segmentation import split_segments

# Thai, the eleventh language of NTREX here, does not mark the ends of sentences.
LANGUAGES = ("en", "fr", "de", "ru", "tr", "ar", "hi", "ta", "zh", "ja")
ICU_SCRIPT = """
const [language, paragraphs] = JSON.parse(require("fs").readFileSync(0, "utf8"));
const segmenter = new Intl.Segmenter(language, {granularity: "sentence"});
console.log(JSON.stringify(paragraphs.map(p => [...segmenter.segment(p)].map(s => s.segment))));
"""


def split_paragraphs(paragraphs, *languages):
    segments = split_segments(tf.constant(paragraphs), source_languages=languages)
    sentences = [[] for _ in paragraphs]
    for index, text in zip(segments.line_indices.numpy(), segments.text.numpy(), strict=True):
        sentences[index].append(text.decode())
    return sentences


def split_with_icu(paragraphs, language):
    request = json.dumps([language, paragraphs])
    result = subprocess.run(
        ["node", "-e", ICU_SCRIPT], input=request, capture_output=True, text=True, check=True
    )
    return json.loads(result.stdout)


def read_documents(directory, language):
    ids, lines = (
        lzma.decompress((directory / name).read_bytes()).decode().rstrip("\n").split("\n")
        for name in ("document_ids.txt.xz", f"news.{language}.xz")
    )
    groups = itertools.groupby(zip(ids, lines, strict=True), lambda row: row[0])
    return [[line.strip() for _, line in rows] for _, rows in groups]


def get_boundaries(documents):
    """Return each boundary as its document and the number of letters before it."""
    boundaries = set()
    for index, sentences in enumerate(documents):
        offsets = list(itertools.accumulate(sum(map(str.isalpha, text)) for text in sentences))
        boundaries |= {(index, offset) for offset in offsets if 0 < offset < offsets[-1]}
    return boundaries


def compute_f1(actual_documents, expected_documents):
    actual = get_boundaries(actual_documents)
    expected = get_boundaries(expected_documents)
    return 2 * len(actual & expected) / (len(actual) + len(expected))


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js, for ICU's break iterator")
@pytest.mark.parametrize("language", LANGUAGES)
def test_boundary_f1_is_at_least_that_of_icu(shared_data, language):
    # Develop rules on the even-numbered documents, so that these stay held out.
    documents = read_documents(shared_data / "ntrex", language)[1::2]
    separator = "" if language in ("zh", "ja") else " "
    paragraphs = [separator.join(sentences) for sentences in documents]
    actual_f1 = compute_f1(split_paragraphs(paragraphs, language), documents)
    assert actual_f1 >= compute_f1(split_with_icu(paragraphs, language), documents)


@pytest.mark.parametrize("language", ["en", "fr"])
def test_tokenized_captions_are_rarely_split(shared_data, language):
    path = shared_data / "multi30k" / "tok" / f"train.{language}.gz"
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    false_splits = [
        sentence
        for sentences in split_paragraphs(lines, language)
        for sentence in sentences[:-1]
        if not any(token in ".!?" for token in sentence.split()[-2:])
    ]
    assert len(false_splits) <= len(lines) / 1000


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en", "A dog runs. |😀 Two women sit. |3 men walk. |{name} waves. |then it rains."),
        ("en", "The boy is 12. |He rides at 40 km/h. |Two women sit."),
        ("en", "Dr. J. K. Smith of Acme Inc. lives on Fifth Ave. North."),
        ("en", "See Fig. 3 and No. 5, ca. 1900, e.g. The Times."),
        ("en", "He said no. |She lives in the U.S. |They met in Jan. 2020."),
        ("en", '"Why?" he asked. |"Well... maybe." |She left!'),
        ("en", "mr. smith waves a u.s. flag at st. paul ."),
        ("en", 'A <a title="Big dog. Small cat">dog</a> reads `a. B` aloud.'),
        ("de", "Am 3. Oktober kam z. B. der 2. Zug. |Er ist 12. |Anna lacht."),
        ("fr", "« Il pleut. » |M. Dupont aime l'art. |Paris dort."),
        ("zh", "狗在跑。|他说：“好！”|猫在睡觉。"),
        ("ja", "「はい。」と言った。|犬が走る。"),
        ("ko", "개가 달린다. |고양이가 잔다."),
        ("hi", "कुत्ता दौड़ता है। |बिल्ली सोती है।"),
        ("ar", "هل يجري الكلب؟ |القطة نائمة."),
        ("he", "הכלב רץ. |החתול ישן."),
        ("am", "ውሻ ይሮጣል። |ድመት ትተኛለች።"),
    ],
)
def test_boundaries_are_at_the_marks(language, marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    assert split_paragraphs([marked.replace("|", "")], language) == [expected]


def test_abbreviations_of_every_source_language_apply():
    paragraph = "Das sog. Haus steht. Gov. Brown left."
    assert len(split_paragraphs([paragraph], "en")[0]) == 3
    assert len(split_paragraphs([paragraph], "en", "de-AT")[0]) == 2

import gzip
from itertools import count, islice

import pytest
import sacrebleu

from backwords.serving import Translator
from backwords.serving.rescoring import nbest_format
from backwords.serving.rescoring.rescorer import BleuComparison, score_nbest_lists, tune_weight
from backwords.serving.settings import LineStatus
from backwords.serving.translator import Score
from backwords.trainer.utils.errors import InputError

REFERENCE = "the cat sat on the mat"
DISTRACTOR = "a dog ran to the park"
NBEST_LINES = [
    f"0 ||| {DISTRACTOR} ||| lm= 1 ||| -1",
    f"0 ||| {REFERENCE} ||| lm= 2 ||| -4 ||| 0-0",
]


class FakeTranslator:
    """Scores REFERENCE higher by 1, whereas `NBEST_LINES` scores DISTRACTOR higher by 3."""

    def score(self, sources, targets, to):
        return [
            Score(-1.0 if target == REFERENCE else -2.0, 7, LineStatus.OK) for target in targets
        ]


def read_gzip_lines(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def read_lists(lines, sources=("source",)):
    return nbest_format.read_nbest_lists(sources, lines, "source.txt", "list.txt")


class LookupTranslator:
    """Scores the targets in `log_probs`, and any other as one probable unknown token."""

    def __init__(self, log_probs):
        self.log_probs = log_probs

    def score(self, sources, targets, to):
        return [Score(self.log_probs.get(target, -3.0), 2, LineStatus.OK) for target in targets]


@pytest.mark.parametrize(
    ("probe_log_probs", "expected"),
    [
        ({"'": -9.0}, -1.0),
        ({"&apos;": -9.0}, -2.0),
        ({"'": -9.0, "&apos;": -40.0}, -1.0),
        ({"'": -40.0, "&apos;": -9.0}, -2.0),
        ({}, -1.0),
    ],
    ids=["plain words", "escaped words", "plain subwords", "escaped subwords", "neither"],
)
def test_moses_escapes_are_scored_in_spelling_of_training_corpus(probe_log_probs, expected):
    text = "l&apos; eau &#91; &amp;lt; &#124; &copy;"
    translator = LookupTranslator({"l' eau [ &lt; | &copy;": -1.0, text: -2.0, **probe_log_probs})
    (rescored,) = score_nbest_lists(translator, read_lists([f"0 ||| {text} ||| lm= 1 ||| -1"]))
    assert rescored.log_probs.tolist() == [expected]
    assert rescored.select_best_text(0.5) == text


def test_output_lines_have_model_feature_and_interpolated_total():
    (rescored,) = score_nbest_lists(FakeTranslator(), read_lists(NBEST_LINES))
    assert list(rescored.format_lines(0.5)) == [
        f"0 ||| {DISTRACTOR} ||| lm= 1 Backwords0= -2.0000 ||| -1.5000",
        f"0 ||| {REFERENCE} ||| lm= 2 Backwords0= -1.0000 ||| -2.5000 ||| 0-0",
    ]


def test_best_entry_depends_on_weight():
    (rescored,) = score_nbest_lists(FakeTranslator(), read_lists(NBEST_LINES))
    assert [rescored.select_best_text(weight) for weight in (0.7, 0.8)] == [DISTRACTOR, REFERENCE]


def test_tuning_finds_smallest_weight_that_selects_reference():
    rescored = score_nbest_lists(FakeTranslator(), read_lists(NBEST_LINES))
    assert tune_weight(rescored, [REFERENCE], "ref", "fr") == pytest.approx(0.76)


def test_bleu_comparison_matches_sacrebleu():
    comparison = BleuComparison([REFERENCE], "ref", "fr")
    comparison.add_list(next(score_nbest_lists(FakeTranslator(), read_lists(NBEST_LINES))), 0.5)
    original_bleu = sacrebleu.corpus_bleu([DISTRACTOR], [[REFERENCE]]).score
    assert comparison.compute_scores() == pytest.approx([original_bleu, original_bleu, 100])


def test_trailing_blank_source_lines_need_no_reference():
    rescored = score_nbest_lists(FakeTranslator(), read_lists(NBEST_LINES, ["source", "", " "]))
    assert tune_weight(rescored, [REFERENCE], "ref", "fr") == pytest.approx(0.76)


def test_missing_reference_is_rejected():
    with pytest.raises(InputError, match="ref has fewer lines"):
        tune_weight(score_nbest_lists(FakeTranslator(), read_lists(NBEST_LINES)), [], "ref", "fr")


def test_list_split_across_calls_keeps_score_order():
    (rescored,) = score_nbest_lists(
        FakeTranslator(), read_lists([*NBEST_LINES, NBEST_LINES[0]] * 3000)
    )
    assert rescored.log_probs.tolist() == [-2, -1, -2] * 3000


def test_lists_are_streamed():
    infinite_lines = (f"{number // 1000} ||| a ||| ||| 0" for number in count())
    rescored = islice(
        score_nbest_lists(FakeTranslator(), read_lists(infinite_lines, map(str, count()))), 5
    )
    assert [len(result.log_probs) for result in rescored] == [1000] * 5


def test_parser_ignores_whitespace_and_blank_lines():
    irregular_lines = [
        "",
        NBEST_LINES[0].replace(" |||", "|||") + " \r",
        "",
        NBEST_LINES[1].replace(" ||| ", "\t|||\t"),
    ]
    assert list(read_lists(irregular_lines)) == list(read_lists(NBEST_LINES))


@pytest.mark.parametrize(
    ("lines", "sources", "message"),
    [
        (["0 ||| a ||| -1"], ["s"], "line 1, is not.*only 3 of the four"),
        ([f"0 ||| {'a' * 99} ||| f ||| -1,5"], ["s"], "line 1, is not.*the total '-1,5'"),
        (["0 ||| a ||| f ||| nan"], ["s"], "the total 'nan'"),
        (["0.0 ||| a ||| f ||| 0"], ["s"], "'0.0' is not a sentence number"),
        (["1 ||| a ||| f ||| 0"], ["s", "t"], "no list for line 1 of source.txt"),
        (["0 ||| a ||| f ||| 0"], ["s", "t"], "no list for line 2"),
        (["0 ||| a ||| f ||| 0", "1 ||| a ||| f ||| 0"], ["s"], "has only 1 lines"),
        ([f"{n} ||| a ||| f ||| 0" for n in (0, 1, 0)], ["s", "t"], "out of order"),
        (("0 ||| a ||| f ||| 0" for _ in count()), ["s"], "exceeds the limit of 100,000"),
    ],
)
def test_invalid_nbest_file_is_rejected(lines, sources, message):
    with pytest.raises(InputError, match=message):
        list(read_lists(lines, sources))


def test_every_entry_of_real_moses_file_is_scored(shared_data, saved_model_directory):
    sources = read_gzip_lines(shared_data / "nbest/moses.fr.gz")
    lines = read_gzip_lines(shared_data / "nbest/moses.fr-en.nbest.gz")
    rescored = list(
        score_nbest_lists(Translator.load(saved_model_directory), read_lists(lines, sources))
    )
    assert [len(result.log_probs) for result in rescored] == [100] * 100
    assert [result.select_best_text(0) for result in rescored] == [
        line.split("|||")[1].strip() for line in lines[::100]
    ]
    assert all(-1e4 < result.log_probs.min() <= result.log_probs.max() < 0 for result in rescored)

import re

import lxml.html
import pytest
import sacrebleu

from backwords.components.evaluation.gate import Evaluation
from backwords.components.evaluation.scores import SetResult
from backwords.components.report.html_report import render_page, select_samples
from backwords.components.report.metrics import collect_metrics
from backwords.serving.evaluation.faults import FaultCounts
from backwords.serving.translator import Translator

CLEANING_SUMMARY = {"read": 9, "kept": 9, "dropped": {}, "skipped": {}, "examples": {}}
MARKUP = '"></title></svg><script src=x></script>{{ 7*7 }}&lt;'


def get_text(page, class_name):
    return " ".join(page.find_class(class_name)[0].text_content().split())


def get_table_rows(page, table_id):
    rows = page.xpath(f"//table[@id='{table_id}']//tr[td]")
    return [[" ".join(cell.text_content().split()) for cell in row] for row in rows]


@pytest.fixture
def render_report(saved_model_directory, translator, make_result, monkeypatch):
    """Return a function that renders and parses a page; `overrides` are Evaluation's fields."""
    monkeypatch.setattr(Translator, "load", lambda _: translator)

    def render_and_parse(
        cleaning=CLEANING_SUMMARY, version=1, training_summaries=({},), **overrides
    ):
        defaults = {
            "results": {"en-fr": {"valid": make_result()}},
            "rejection_reasons": [],
            "blessed": True,
        }
        evaluation = Evaluation(**defaults | overrides)
        metrics = collect_metrics(
            model_directory=str(saved_model_directory),
            evaluation=evaluation,
            cleaning=dict.fromkeys(evaluation.results, cleaning),
            serving_errors=[],
            version=version,
        )
        header = metrics.members[0]
        metrics.members = [header | {"training": summary} for summary in training_summaries]
        return lxml.html.fromstring(render_page(metrics, evaluation, str(saved_model_directory)))

    return render_and_parse


@pytest.fixture
def page_with_markup(render_report, make_result, make_training_summary, sentences):
    """A page with MARKUP in every text that comes from the user."""
    counts = {MARKUP: 1}
    examples = {MARKUP: [[MARKUP, MARKUP]]}
    return render_report(
        results={"en-fr": {"valid": make_result([f"{MARKUP} {line}" for line in sentences])}},
        cleaning=CLEANING_SUMMARY | {"dropped": counts, "skipped": counts, "examples": examples},
        training_summaries=[make_training_summary(5, 4)],
        rejection_reasons=[MARKUP],
    )


def test_samples_have_highest_median_and_lowest_sentence_bleu(make_corpus, make_result):
    translations, references = make_corpus(31)
    sources = [str(index) for index in range(31)]
    samples = select_samples(make_result(sources, translations=translations, references=references))
    bleu_scores = [
        sacrebleu.sentence_bleu(translation, [reference]).score
        for translation, reference in zip(translations, references, strict=True)
    ]
    bleu_scores.sort(reverse=True)
    actual = [sample.bleu for sample in samples["Best"] + samples["Typical"] + samples["Worst"]]
    assert actual == pytest.approx(bleu_scores[:3] + bleu_scores[14:17] + bleu_scores[-3:])


def test_decision_of_first_model_names_version_and_no_baseline(render_report):
    decision = get_text(render_report(version=7), "decision")
    assert "pushed as version 7" in decision
    assert "no earlier model" in decision


def test_decision_of_rejected_model_names_baseline_and_reasons(render_report):
    page = render_report(
        version=None, blessed=False, rejection_reasons=["too low"], baseline_directory="/models/3"
    )
    expected = "Rejected Nothing was pushed. The baseline was version 3. too low"
    assert get_text(page, "decision") == expected


def test_decision_of_model_held_for_approval_includes_notes(render_report):
    page = render_report(version=None, notes=["a caveat"], requires_approval=True)
    assert "held for approval" in get_text(page, "decision")
    assert "a caveat" in get_text(page, "decision")


def test_decision_of_disabled_gate_does_not_claim_a_pass(render_report):
    decision = get_text(render_report(rejection_reasons=["too low"]), "decision")
    assert "too low" in decision
    assert "passed" not in decision


def test_each_plot_marks_selected_checkpoint_of_each_model(render_report, make_training_summary):
    page = render_report(training_summaries=[make_training_summary(5), make_training_summary(6)])
    plots = page.find_class("curve")
    assert [len(plot.find_class("selected-checkpoint")) for plot in plots] == [2, 2]


def test_score_table_compares_each_split_with_baseline(render_report, make_result, make_scores):
    regressed = make_result(bleu=20, baseline_scores=make_scores(25.5), p_value=0.012)
    results = {
        "en-fr": {"test": make_result(), "valid": regressed},
        "en-de": {"valid": make_result(bleu=9)},
    }
    page = render_report(results=results, baseline_directory="/models/3")
    assert [row[:4] for row in get_table_rows(page, "scores")] == [
        ["en-fr validation", "20.00", "−5.50", "0.012"],
        ["version 3", "25.50", "", ""],
        ["en-fr test", "30.00", "–", "–"],
        ["en-de validation", "9.00", "–", "–"],
    ]


def test_gate_set_table_lists_set_results(render_report):
    set_result = SetResult(
        pair="en-fr",
        kind="regression",
        name="regression set support",
        is_decisive=True,
        sentence_count=1200,
        excluded_count=3,
        bleu=31,
        baseline_bleu=30.5,
        p_value=0.25,
    )
    assert get_table_rows(render_report(set_results=[set_result]), "gate-sets") == [
        ["en-fr regression set support", "31.00", "30.50", "0.250", "1,200", "3", "yes"]
    ]


def test_fault_table_shows_counts_beside_those_of_baseline(render_report, make_result, make_scores):
    counts = FaultCounts(flags={"omission": 1, "repetition": 0}, violations={"tag_nesting": 2})
    baseline_counts = FaultCounts(
        flags={"omission": 4, "repetition": 3}, violations={"tag_nesting": 0}
    )
    compared = make_result(["A dog."], baseline_scores=make_scores(25, baseline_counts), p_value=1)
    uncompared = make_result(["A dog."])
    compared.scores.fault_counts = counts
    uncompared.scores.fault_counts = counts
    set_result = SetResult(
        pair="en-fr",
        kind="regression",
        name="support",
        is_decisive=True,
        sentence_count=9,
        excluded_count=0,
        fault_counts=baseline_counts,
        baseline_fault_counts=counts,
    )
    page = render_report(
        results={"en-fr": {"valid": compared}, "en-de": {"valid": uncompared}},
        set_results=[set_result],
    )
    headers = [cell.text.strip() for cell in page.xpath("//table[@id='faults']//tr[2]/th")]
    assert headers == ["Set", "Sentences", "Omission", "Repetition", "Tag nesting"]
    assert get_table_rows(page, "faults") == [
        ["en-fr validation", "5", "1 / 4", "0 / 3", "2 / 0"],
        ["en-de validation", "5", "1", "0", "2"],
        ["en-fr support", "9", "4 / 1", "3 / 0", "0 / 2"],
    ]


def test_changed_translation_is_shown_as_text(render_report, make_result):
    result = make_result(
        [f"source {MARKUP}"],
        references=[MARKUP],
        baseline_translations=[f" {MARKUP}"],
        translations=["<Q>"],
    )
    page = render_report(results={"en-fr": {"valid": result}}, baseline_directory="/models/3")
    change = sacrebleu.sentence_chrf("<Q>", [MARKUP]).score - 100
    assert get_text(page, "change").replace(" ", "") == (
        f"Source source {MARKUP} Reference {MARKUP} Old {MARKUP} New <Q> chrF −{-change:.1f}"
    ).replace(" ", "")
    assert "1 of 1 held-out translations differ from those of version 3" in get_text(
        page, "change-count"
    )
    assert not page.xpath("//script")


def test_tokenized_bleu_is_shown_only_where_defined(render_report, make_result):
    result = make_result(["A dog."])
    result.scores.tokenised_bleu = None
    page = render_report(results={"en-zh": {"valid": result}})
    assert "Tokenized" not in page.text_content()
    assert get_table_rows(page, "scores") == [["en-zh validation", "30.00", "1.00", "–", "5"]]
    page = render_report(
        results={"en-zh": {"valid": result}, "en-fr": {"valid": make_result(["A dog."])}}
    )
    assert [row[3] for row in get_table_rows(page, "scores")] == ["–", "2.00"]


@pytest.mark.parametrize("sources", [["A dog."], ["dog " * 300] * 3, ["x y z", "y z x", "z x y"]])
def test_page_omits_projection_without_distinct_embeddings(render_report, make_result, sources):
    page = render_report(results={"en-fr": {"valid": make_result(sources)}})
    assert not page.find_class("scatter")
    assert sources[0][:100] in page.text_content()


def test_user_text_is_escaped(page_with_markup):
    assert not page_with_markup.xpath("//script")
    for class_name in ("decision", "scatter", "sample"):
        assert MARKUP in get_text(page_with_markup, class_name)


def test_page_references_no_external_resource(page_with_markup):
    assert not page_with_markup.xpath("//*[@src or @href]")
    assert not re.search(r"url\(|@import", page_with_markup.findtext(".//style"))
    element_ids = page_with_markup.xpath("//@id")
    svg_references = page_with_markup.xpath("//@*[name() = 'xlink:href']")
    assert svg_references
    assert all(element_ids.count(reference[1:]) == 1 for reference in svg_references)


def test_plots_use_only_colors_that_both_themes_define(page_with_markup):
    style_sheet = page_with_markup.findtext(".//style")
    plot_styles = " ".join(page_with_markup.xpath("//svg//@style"))
    variables = set(re.findall(r"var\((--[\w-]+)\)", plot_styles))
    assert "#" not in plot_styles
    assert "--series-0" in variables
    assert all(style_sheet.count(f"{variable}:") == 2 for variable in variables)

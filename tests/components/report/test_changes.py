import pytest
import sacrebleu

from backwords.components.report.changes import select_changes


def test_changes_are_ranked_by_sentence_chrf_difference(make_corpus, make_result):
    degraded, references = make_corpus(40)
    translations = degraded[:20] + references[20:]
    baseline_translations = references[:20] + degraded[20:]
    result = make_result(
        [str(index) for index in range(40)],
        references=references,
        translations=translations,
        baseline_translations=baseline_translations,
    )
    losses = [
        100 - sacrebleu.sentence_chrf(text, [reference]).score
        for text, reference in zip(degraded, references, strict=True)
    ]
    changes = select_changes([result, result])
    assert changes.sentence_count == 80
    assert changes.changed_count == 2 * sum(loss > 1e-9 for loss in losses)
    assert [-change.chrf_change for change in changes.regressions] == pytest.approx(
        sorted(losses[:20], reverse=True)[:5]
    )
    assert [change.chrf_change for change in changes.improvements] == pytest.approx(
        sorted(losses[20:], reverse=True)[:5]
    )


def test_identical_translations_have_no_changes(make_result, sentences):
    assert select_changes([make_result(baseline_translations=sentences)]) == (5, 0, [], [])


def test_changes_are_undefined_without_baseline_translations(make_result):
    assert select_changes([make_result()]) is None

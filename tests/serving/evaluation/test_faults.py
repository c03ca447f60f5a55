from types import SimpleNamespace

import pytest

from backwords.serving.evaluation.faults import count_faults
from backwords.serving.settings import LineStatus
from backwords.serving.translator import Translation
from backwords.trainer.text.constants import TranslationFlag

SOURCE = "A black dog runs through the deep snow while two women watch."
TARGET = "Un chien noir court dans la neige profonde sous les yeux de deux femmes."
WITH_FLAGS_OUTPUT = SimpleNamespace(format=3, source_languages=["en"])
WITHOUT_FLAGS_OUTPUT = SimpleNamespace(format=2, source_languages=["en"])


def count_pair_faults(pairs, metadata):
    sources = [source for source, _ in pairs]
    translations = [Translation(text, -1.0, LineStatus.OK) for _, text in pairs]
    return count_faults(sources, translations, metadata)


def test_flags_output_is_counted_by_flag():
    masks = [0, TranslationFlag.OMISSION, TranslationFlag.OMISSION | TranslationFlag.UNTRANSLATED]
    translations = [Translation(TARGET, -1.0, LineStatus.OK, flags=mask) for mask in masks]
    counts = count_faults([SOURCE] * 3, translations, WITH_FLAGS_OUTPUT)
    assert counts.flags == {"omission": 2, "repetition": 0, "untranslated": 1}


def test_flags_are_computed_for_model_without_flags_output():
    paragraph = " ".join([SOURCE] * 3)
    pairs = [
        (SOURCE, TARGET),
        (paragraph, " ".join([TARGET] * 3)),
        ("", ""),
        ("-", "Un homme."),
        # Omissions. The last one is too small a part of its line to flag the line as a whole.
        (SOURCE, ""),
        (SOURCE, "Un chien noir court."),
        (paragraph, TARGET),
        (paragraph, f"{TARGET} Un chien. {TARGET}"),
        # A repetition.
        (SOURCE, "Un chien noir court" + " dans la neige" * 3),
        # Untranslated text.
        (SOURCE, SOURCE),
        (f"{SOURCE} The old cat sleeps on a red chair.", f"{SOURCE} Le vieux chat dort là-bas."),
    ]
    counts = count_pair_faults(pairs, WITHOUT_FLAGS_OUTPUT)
    assert counts.flags == {"omission": 4, "repetition": 1, "untranslated": 2}


def test_violations_are_counted_by_invariant():
    pairs = [
        ("<b>%s</b> pays 5", "<b>%s</b> paie 5"),
        ("Hi {name}", "Salut {nom}"),
        ("7 dogs and 8 cats", "Des chiens"),
        ("It is -5\n", "Il fait 5"),
        ("%s on %d", "%d sur %s"),
    ]
    assert count_pair_faults(pairs, WITH_FLAGS_OUTPUT).violations == {
        "spans": 1,
        "numbers": 2,
        "argument_order": 1,
        "tag_nesting": 0,
        "whitespace": 1,
    }


@pytest.mark.parametrize("metadata", [WITH_FLAGS_OUTPUT, WITHOUT_FLAGS_OUTPUT])
def test_rejected_line_has_no_fault(metadata):
    counts = count_faults([f"3 {SOURCE}"], [Translation("", 0.0, LineStatus.TOO_LONG)], metadata)
    assert set(counts.flags.values()) == set(counts.violations.values()) == {0}

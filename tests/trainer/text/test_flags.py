import gzip
import subprocess
import sys

import pytest
import tensorflow as tf

from backwords.trainer.text.constants import TranslationFlag, Violation
from backwords.trainer.text.flags import compute_flags, merge_flags
from backwords.trainer.text.invariants import check_invariants
from backwords.trainer.text.protection import protect_text

SOURCE = "A black dog runs through the deep snow while two women watch."


@pytest.mark.parametrize(
    ("translation", "expected"),
    [
        ("Un chien noir court dans la neige profonde sous les yeux de deux femmes.", 0),
        ("两个女人看着一只黑狗跑过深雪。", 0),
        ("Un chien noir court.", TranslationFlag.OMISSION),
        ("Un chien noir court" + " dans la neige" * 3, TranslationFlag.REPETITION),
        (SOURCE, TranslationFlag.UNTRANSLATED),
    ],
)
def test_fault_sets_its_flag(translation, expected):
    flags = compute_flags(protect_text(tf.constant([SOURCE])), tf.constant([translation]))
    assert flags.numpy().tolist() == [expected]


def test_references_are_rarely_flagged(shared_data):
    sources, references = (
        gzip.decompress((shared_data / "newstest" / name).read_bytes()).splitlines()
        for name in ("newstest2014.en.gz", "newstest2014.fr.gz")
    )
    flags = compute_flags(protect_text(tf.constant(sources)), tf.constant(references))
    assert (flags.numpy() != 0).mean() < 0.005


def test_line_has_union_of_its_segments_flags():
    flags = merge_flags(tf.constant([1, 5, 2]), tf.constant([0, 0, 2]), tf.constant(3))
    assert flags.numpy().tolist() == [5, 0, 2]


def test_constants_import_without_tensorflow():
    script = "import sys, backwords.trainer.text.constants; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        (" <b>%s</b> pays 1,250.5\n", " <b>%s</b> paie 1\u202f250,5\n", 0),
        ("Hi {name}", "Salut {nom}", Violation.SPANS),
        ("Hi {name}", "{name} {name}", Violation.SPANS),
        ("It is -5", "Il fait 5", Violation.NUMBERS),
        ("7 dogs", "77 chiens", Violation.NUMBERS),
        ("%s on %d", "%d sur %s", Violation.ARGUMENT_ORDER),
        ("<b>a</b> <i>b</i>", "<b>a <i></b>b</i>", Violation.TAG_NESTING),
        ("a\nb", "a b", Violation.WHITESPACE),
    ],
)
def test_broken_invariant_is_named(source, translation, expected):
    assert check_invariants([source], [translation]) == [expected]

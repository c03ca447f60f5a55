import pytest

from backwords.trainer.utils.errors import InputError

TEST_SET = """<dataset id="test"><collection id="general">
<doc id="a">
  <src lang="en"><p><seg id="1">Yes</seg></p><p><seg id="2">No</seg></p></src>
  <ref lang="de"><p><seg id="1">Ja</seg><seg id="2">Nein</seg></p></ref>
  <ref lang="fr" translator="A"><p><seg id="2">Non</seg></p></ref>
  <ref lang="fr" translator="B"><p><seg id="1">Oui</seg><seg id="2">Nan</seg></p></ref>
</doc>
<doc id="b" testsuite="idioms">
  <src lang="en"><p><seg id="1">Maybe</seg></p></src>
  <hyp lang="fr" system="S"><p><seg id="1">Mai</seg></p></hyp>
</doc>
</collection></dataset>"""


def test_segments_are_paired_with_first_reference_by_id(write_file, read_pairs, count_skipped):
    path = write_file("wmttest.xml", TEST_SET)
    assert read_pairs(path) == [("Yes", "Oui"), ("No", "Non")]
    assert read_pairs(path, ("de", "en")) == [("Ja", "Yes"), ("Nein", "No")]
    assert count_skipped(path) == {"no reference in the language pair": 1}


def test_test_set_without_reference_is_rejected(write_file, read_pairs):
    with pytest.raises(InputError, match="<ref> in en and it"):
        read_pairs(write_file("wmttest.xml", TEST_SET), ("en", "it"))

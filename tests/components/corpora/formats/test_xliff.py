import pytest

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.xml_builders import format_trans_unit, format_xliff


def test_unfinished_translations_are_skipped(write_file, read_pairs, count_skipped):
    units = (
        "<group>" + format_trans_unit('<g id="1">Hi</g><x/>', "<mrk>Salut</mrk>") + "</group>"
        "<trans-unit><source>a</source><alt-trans><target>A</target></alt-trans></trans-unit>"
        + format_trans_unit("b", "b", "new")
        + format_trans_unit("c", "C", "needs-review-translation")
        + f'<group translate="no">{format_trans_unit("d", "d")}</group>'
    )
    path = write_file("a.xlf", format_xliff(units))
    assert read_pairs(path) == [("Hi", "Salut")]
    assert count_skipped(path) == {"untranslated": 2, "needs review": 1, "not for translation": 1}


def test_xliff_2_segments_follow_requested_language_pair(write_file, read_pairs):
    path = write_file(
        "a.xliff",
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="fr" trgLang="en-GB"><file>'
        "<unit><segment><source><pc>Oui</pc>.</source><target>Yes.</target></segment>"
        "<ignorable><source> </source></ignorable>"
        '<segment><source>Non<cp hex="21"/></source><target>No!</target></segment>'
        "</unit></file></xliff>",
    )
    assert read_pairs(path) == [("Yes.", "Oui."), ("No!", "Non!")]
    with pytest.raises(InputError, match="translates fr to en-GB, not between en and de"):
        read_pairs(path, ("en", "de"))


def test_source_language_sets_direction_without_target_language(write_file, read_pairs):
    path = write_file(
        "a.xlf", format_xliff(format_trans_unit("Oui", "Yes"), 'source-language="fr"')
    )
    assert read_pairs(path) == [("Yes", "Oui")]


def test_xliff_1_is_read_by_segment_when_both_sides_have_markers(
    write_file, read_pairs, count_skipped
):
    def format_markers(*segments):
        return "".join(
            f'<mrk mtype="seg" mid="{marker_id}">{text}</mrk>' for marker_id, text in segments
        )

    def format_segmented_unit(target):
        originals = f"</source><seg-source>{format_markers(*enumerate('ABCD'))}</seg-source>"
        return format_trans_unit("A B C D", target).replace("</source>", originals)

    revised = '<mrk mtype="x-sdl-deleted">old</mrk>a'
    path = write_file(
        "a.xlf",
        format_xliff(
            format_segmented_unit(format_markers((1, "b"), (0, revised), (2, "")))
            + format_segmented_unit("e")
        ),
    )
    assert read_pairs(path) == [("A", "a"), ("B", "b"), ("A B C D", "e")]
    assert count_skipped(path) == {"untranslated": 2}

import gzip
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.xml_builders import (
    format_en_fr_unit,
    format_tmx,
    format_trans_unit,
    format_xliff,
)

TEXT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1).filter(str.strip)


def test_inline_tags_are_removed_and_their_text_is_kept(write_file, read_pairs):
    english = "<bpt>&lt;b></bpt>Sa<!-- c -->ve<ept>&lt;/b></ept> <hi>it</hi><ph>&lt;br></ph>now"
    path = write_file("a.tmx", format_tmx(format_en_fr_unit(english, "<![CDATA[R&D]]><ph/>.")))
    assert read_pairs(path) == [("Save it now", "R&D.")]


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1"])
def test_declared_xml_encoding_is_used(write_file, read_pairs, encoding):
    text = format_tmx(
        format_en_fr_unit("summer", "été"), f'<?xml version="1.0" encoding="{encoding}"?>'
    )
    assert read_pairs(write_file("a.tmx", text, encoding)) == [("summer", "été")]


@given(st.lists(st.tuples(TEXT, TEXT), max_size=5))
def test_arbitrary_text_round_trips_in_tmx_and_xliff(example_directory, read_pairs, expected):
    for name, format_document, format_unit in [
        ("a.tmx", format_tmx, format_en_fr_unit),
        ("a.xlf", format_xliff, format_trans_unit),
    ]:
        units = "".join(format_unit(escape(source), escape(target)) for source, target in expected)
        (example_directory / name).write_bytes(format_document(units).encode())
        assert read_pairs(example_directory / name) == expected


@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE tmx [<!ENTITY word SYSTEM "{directory}/word.txt">]>',
        '<!DOCTYPE tmx SYSTEM "{directory}/word.dtd">',
        '<!DOCTYPE tmx [<!ENTITY % more SYSTEM "{directory}/word.dtd"> %more;]>',
    ],
)
def test_external_entities_are_not_loaded(write_file, read_pairs, tmp_path, doctype):
    write_file("word.txt", "outside")
    write_file("word.dtd", '<!ENTITY word "outside">')
    path = write_file(
        "a.tmx",
        format_tmx(format_en_fr_unit("&word;", "mot"), doctype.format(directory=tmp_path.as_uri())),
    )
    with pytest.raises(InputError, match="never loaded"):
        read_pairs(path)


def test_internal_entity_expansion_is_bounded(write_file, read_pairs):
    levels = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(9))
    doctype = f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{levels}]>'
    assert read_pairs(
        write_file("a.tmx", format_tmx(format_en_fr_unit("&e1;", "&e0;"), doctype))
    ) == [("ha" * 10, "ha")]
    with pytest.raises(InputError, match="multiply"):
        read_pairs(write_file("a.tmx", format_tmx(format_en_fr_unit("&e9;", "rire"), doctype)))


def test_file_size_limit_applies_to_decompressed_size(write_file, read_pairs, monkeypatch):
    monkeypatch.setattr("backwords.components.corpora.formats.xml_units.MAX_FILE_BYTES", 100_000)
    assert (
        len(read_pairs(write_file("a.tmx.gz", format_tmx(format_en_fr_unit("a", "b") * 500))))
        == 500
    )
    with pytest.raises(InputError, match="over 100,000 bytes of XML"):
        read_pairs(write_file("a.tmx.gz", format_tmx(format_en_fr_unit("a", "b") * 5000)))


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".bz2"])
def test_ordinary_compression_ratio_is_accepted(write_file, read_pairs, monkeypatch, suffix):
    monkeypatch.setattr("backwords.components.corpora.streams.RATIO_CHECK_THRESHOLD_BYTES", 0)
    units = "".join(
        format_en_fr_unit(f"Page {index**3}", f"Feuille {index**3}") for index in range(3000)
    )
    assert len(read_pairs(write_file(f"a.tmx{suffix}", format_tmx(units)))) == 3000


def test_oversized_unit_is_rejected_before_end_of_file(read_pairs, tmp_path):
    notes = gzip.compress(f"<note>{'a' * 1000}</note>".encode() * 1000)
    (tmp_path / "a.tmx.gz").write_bytes(gzip.compress(b"<tmx><tu>") + notes * 2000 + b"damage")
    with pytest.raises(InputError, match="no <tu> ends"):
        read_pairs(tmp_path / "a.tmx.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_tmx(format_en_fr_unit("a", "b"))[:-5], "truncated"),
        ("", "cannot be read as XML"),
        (format_xliff(""), "is not TMX"),
        (format_tmx(format_en_fr_unit("summer", "été")).encode("latin-1"), r"data\.encoding"),
    ],
)
def test_invalid_xml_error_states_cause(write_file, read_pairs, content, message):
    with pytest.raises(InputError, match=rf"a\.tmx.*{message}"):
        read_pairs(write_file("a.tmx", content))


@pytest.mark.parametrize(
    ("name", "pair_count", "first_target"),
    [
        ("tico19.en-fr.tmx.xz", 3071, "depuis combien ressentez-vous ces symptômes ?"),
        ("omegat-instant-start-level2.tmx.gz", 46, "Menu Projet Nouveau..."),
        ("symfony-validators.fr.xlf.gz", 116, "Cette valeur doit être fausse."),
    ],
)
def test_published_files_are_read_completely(
    shared_data, read_pairs, name, pair_count, first_target
):
    actual = read_pairs(shared_data / "formats" / name)
    assert (len(actual), actual[0][1]) == (pair_count, first_target)


def test_variable_placeholders_are_kept_and_formatting_is_removed(write_file, read_pairs):
    text = r"<ph>{0}</ph> of <ph>%1$s</ph><ph>{\line}</ph>"
    assert read_pairs(write_file("a.tmx", format_tmx(format_en_fr_unit(text, text)))) == [
        ("{0} of %1$s",) * 2
    ]
    source = '<x id="b" equiv-text="&lt;b>"/>Hi <x id="n" equiv-text="{{ name }}"/>'
    target = 'Salut <x id="n"/> <ph equiv="INTERPOLATION" disp="{{ n }}"/>'
    path = write_file("a.xlf", format_xliff(format_trans_unit(source, target)))
    assert read_pairs(path) == [("Hi {{ name }}", "Salut {{ name }} {{ n }}")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("reference", ["&#xB;", "&#x001f;", "&#11;", "&#0;"])
def test_reference_to_control_character_is_read_as_whitespace(
    write_file, read_pairs, monkeypatch, encoding, reference
):
    monkeypatch.setattr("backwords.components.corpora.formats.xml_units.XML_CHUNK_BYTES", 7)
    text = "\ufeff" + format_tmx(format_en_fr_unit(f"a{reference}b", "&#xA;&#xB0;&#32;&#110;") * 7)
    assert read_pairs(write_file("a.tmx", text, encoding)) == [("a\tb", "\n° n")] * 7


@pytest.mark.parametrize(("character", "name"), [("\v", "000B"), ("\0", "0000")])
def test_literal_control_character_error_names_character(write_file, read_pairs, character, name):
    with pytest.raises(InputError, match=rf"line 2.*U\+{name}"):
        read_pairs(write_file("a.tmx", format_tmx(format_en_fr_unit(f"\na{character}b", "c"))))


def test_format_of_xml_extension_follows_root_element(write_file, read_pairs):
    assert read_pairs(write_file("a.xml", format_tmx(format_en_fr_unit("a", "b")))) == [("a", "b")]

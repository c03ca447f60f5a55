import pytest

from tests.components.corpora.formats.xml_builders import format_xliff

TRADOS_NAMESPACE = "http://sdl.com/FileTypes/SdlXliff/1.0"


def format_trados_file(segments, header=""):
    """Return one unit with `segments`, each of which is (source, target, status attributes)."""
    sides = [
        "".join(
            f'<mrk mtype="seg" mid="{index}_x0020_a">{segment[side]}</mrk>'
            for index, segment in enumerate(segments)
        )
        for side in (0, 1)
    ]
    definitions = "".join(
        f'<seg id="{index} a" {segment[2]}/>' for index, segment in enumerate(segments)
    )
    unit = (
        f"<trans-unit><source/><seg-source>{sides[0]}</seg-source><target>{sides[1]}</target>"
        f'<seg-defs xmlns="{TRADOS_NAMESPACE}">{definitions}</seg-defs></trans-unit>'
    )
    return format_xliff(unit).replace("<body>", f"<header>{header}</header><body>")


@pytest.mark.parametrize("name", ["job.sdlxliff", "job.xlf"])
def test_unconfirmed_trados_segments_are_skipped(write_file, read_pairs, count_skipped, name):
    segments = [
        ("a", "A", 'conf="ApprovedSignOff"'),
        ("b", "B", 'conf="RejectedTranslation"'),
        ("c", "C", 'conf="Draft" origin="nmt"'),
        ("d", "D", 'conf="Translated" origin="mt"'),
        ("e", "E", 'conf="Draft" origin="tm"'),
    ]
    path = write_file(name, format_trados_file(segments))
    assert read_pairs(path) == [("a", "A"), ("d", "D")]
    assert count_skipped(path) == {"rejected": 1, "machine draft": 1, "draft": 1}


def test_trados_header_defines_placeholders_and_may_embed_large_file(write_file, read_pairs):
    header = (
        f'<reference><internal-file form="base64">{"QUJD" * (3 << 20)}</internal-file></reference>'
        f'<tag-defs xmlns="{TRADOS_NAMESPACE}"><tag id="1"><ph>%s</ph></tag>'
        '<tag id="2"><ph>&lt;br/></ph></tag></tag-defs>'
    )
    segment = ('Hi <x id="1"/><x id="2"/>', 'Salut <x id="1"/>', 'conf="Translated"')
    path = write_file("a.sdlxliff", format_trados_file([segment], header))
    assert read_pairs(path) == [("Hi %s", "Salut %s")]


def test_memoq_statuses_placeholders_and_deletions(write_file, read_pairs, count_skipped):
    text = (
        '<bpt id="1">{}</bpt>a<ept id="1">{}</ept><ph id="2">{}</ph> '
        '<ph id="3">&lt;mq:rxt displaytext="name" val="{0}" /></ph>'
        '<mrk mtype="x-mq-tc" mq:tctype="del">old</mrk>'
    )
    units = "".join(
        f'<trans-unit xmlns:mq="MQXliff" mq:status="{status}">'
        f"<source>{text}</source><target>{text}!</target></trans-unit>"
        for status in ("ManuallyConfirmed", "Proofread", "MachineTranslated", "PartiallyEdited")
    )
    path = write_file("a.mqxliff", format_xliff(units))
    assert read_pairs(path) == [("a {0}", "a {0}!")] * 2
    assert count_skipped(path) == {"machine draft": 1, "draft": 1}


def test_data_reference_is_replaced_by_original_data_of_its_unit(write_file, read_pairs):
    placeholder = '<ph id="1" dataRef="d1"/>'
    segment = f"<segment><source>a{placeholder}b</source><target>c{placeholder}d</target></segment>"
    units = "".join(
        f'<unit><originalData><data id="d1">{data}</data></originalData>{segment * 2}</unit>'
        for data in ("${guest}", "&amp;#39;", "ACME", "&lt;br/>")
    )
    path = write_file("a.xlf", f'<xliff srcLang="en" trgLang="fr"><file>{units}</file></xliff>')
    assert read_pairs(path) == [
        (f"a{text}b", f"c{text}d") for text in ("${guest}", "'", "ACME", " ") for _ in range(2)
    ]

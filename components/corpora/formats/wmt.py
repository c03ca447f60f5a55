"""Reads the XML test sets that WMT has published since 2021."""

from collections.abc import Iterator

from backwords.components.corpora.formats.xml_units import Element, extract_text_pair, read_units
from backwords.components.corpora.language_tags import Direction, detect_direction
from backwords.components.corpora.records import CorpusEntry, OtherLanguagesError


def read_wmt(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry]:
    """Yield each source segment of `path` with its reference, in the direction of `languages`.

    Of several references, the first that has the segment is used. System outputs are ignored.
    """
    has_reference = False
    for document in read_units(path, "dataset", ("doc",)):
        source_tag = document.xpath("string(src/@lang)")
        references: dict[str | None, tuple[Element, Direction]] = {}
        for reference in document.iterchildren("ref"):
            if direction := detect_direction(str(source_tag), reference.get("lang"), languages):
                has_reference = True
                for segment in reference.iterfind("p/seg"):
                    if (segment.text or "").strip():
                        references.setdefault(segment.get("id"), (segment, direction))
        for segment in document.iterfind("src/p/seg"):
            if segment.get("id") not in references:
                yield "no reference in the language pair"
                continue
            translation, direction = references[segment.get("id")]
            pair = extract_text_pair(segment, translation)
            yield pair if direction is Direction.FORWARD else pair[::-1]
    if not has_reference:
        raise OtherLanguagesError(
            f"{path} has no <doc> with a <src> and a <ref> in {' and '.join(languages)}. Check the "
            "language pair, and use the version of the test set that includes references."
        )

"""Reads XLIFF 1.2 and XLIFF 2 files, including those of Trados and memoQ."""

from collections.abc import Iterator
from functools import lru_cache, partial

from backwords.components.corpora.formats.xliff_dialects import (
    TRADOS_NAMESPACE,
    PlaceholderResolver,
    get_skip_reasons,
)
from backwords.components.corpora.formats.xml_units import (
    XML_LANG,
    Element,
    extract_text_pair,
    get_local_name,
    read_units,
)
from backwords.components.corpora.language_tags import (
    Direction,
    detect_direction,
    infer_target_language,
)
from backwords.components.corpora.records import CorpusEntry, OtherLanguagesError

UNTRANSLATED_STATES = {"new", "needs-translation", "initial"}


def read_xliff(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry]:
    """Yield an entry for each segment of `path`, in the direction of `languages`.

    A file whose units are all in other languages raises `InputError`.
    """
    other_languages = ""
    has_matching_unit = False
    infer_target_tag = lru_cache(partial(infer_target_language, path, languages))
    resolver = PlaceholderResolver()
    for unit in _read_translation_units(path, resolver):
        source = unit.find("{*}source")
        target = unit.find("{*}target")
        if source is None or target is None:
            yield "untranslated"
            continue
        source_tag = _get_inherited_value(unit, "source-language", "srcLang") or source.get(
            XML_LANG
        )
        target_tag = (
            _get_inherited_value(unit, "target-language", "trgLang")
            or target.get(XML_LANG)
            or infer_target_tag(source_tag)
        )
        direction = detect_direction(source_tag, target_tag, languages)
        if direction is None:
            other_languages = (
                f"{source_tag or 'an unspecified language'} to {target_tag or 'another'}"
            )
            yield "other languages"
            continue
        has_matching_unit = True
        state = target.get("state") or unit.get("state") or ""
        skip_reasons = get_skip_reasons(unit)
        for segment_id, sides in _pair_segments(unit, source, target).items():
            original, translation = (
                extract_text_pair(*sides, resolver.get_text) if sides else ("", "")
            )
            if _get_inherited_value(unit, "translate") == "no":
                yield "not for translation"
            elif state in UNTRANSLATED_STATES or not translation.strip():
                yield "untranslated"
            elif reason := skip_reasons.get(segment_id) or skip_reasons.get(None):
                yield reason
            elif state.startswith("needs-"):
                yield "needs review"
            elif direction is Direction.FORWARD:
                yield original, translation
            else:
                yield translation, original
    if other_languages and not has_matching_unit:
        raise OtherLanguagesError(
            f"{path} translates {other_languages}, not between {languages[0]} and {languages[1]}. "
            "Check the language pair. If the file does not specify a target language, it is "
            "inferred from the file name."
        )


def _read_translation_units(path: str, resolver: PlaceholderResolver) -> Iterator[Element]:
    """Yield each XLIFF 1.2 unit and XLIFF 2 segment of `path`, after updating `resolver` for it."""
    for element in read_units(path, "xliff", ("trans-unit", "unit", "tag")):
        if element.tag == f"{TRADOS_NAMESPACE}tag":
            resolver.add_trados_tag(element)
        elif get_local_name(element) != "tag":
            resolver.start_unit(element)
            yield from element.findall("{*}segment") or [element]


def _pair_segments(
    unit: Element, source: Element, target: Element
) -> dict[str | None, tuple[Element, Element] | None]:
    """Return both sides of each segment of `unit` by id, or None for a segment with no target.

    Unless both sides mark XLIFF 1.2 segments, the whole unit is one segment, whose id is None.
    """
    segmented_source = unit.find("{*}seg-source")
    source_markers = {} if segmented_source is None else _find_segment_markers(segmented_source)
    target_markers = _find_segment_markers(target) if source_markers else {}
    if not target_markers:
        return {None: (source, target)}
    return {
        marker_id: (marker, target_markers[marker_id]) if marker_id in target_markers else None
        for marker_id, marker in source_markers.items()
    }


def _find_segment_markers(element: Element) -> dict[str, Element]:
    markers = (marker for marker in element.iter("{*}mrk") if marker.get("mtype") == "seg")
    return {marker_id: marker for marker in markers if (marker_id := marker.get("mid"))}


def _get_inherited_value(unit: Element, *attributes: str) -> str | None:
    """Return the value of any of `attributes` on `unit` or on its nearest ancestor that has one."""
    for element in (unit, *unit.iterancestors()):
        for attribute in attributes:
            if value := element.get(attribute):
                return value
    return None

"""Interprets the segment statuses and placeholders of Trados, memoQ and XLIFF 2."""

import html
import re

from backwords.components.corpora.formats.xml_units import (
    Element,
    get_placeholder_text,
    parse_placeholder_code,
)

TRADOS_NAMESPACE = "{http://sdl.com/FileTypes/SdlXliff/1.0}"
TRADOS_MACHINE_ORIGINS = {"mt", "nmt", "amt"}
MEMOQ_STATUS = "{MQXliff}status"
MEMOQ_SKIP_REASONS = {
    "notstarted": "untranslated",
    "partiallyedited": "draft",
    "pretranslated": "draft",
    "assembledfromfragments": "draft",
    "machinetranslated": "machine draft",
    "rejected": "rejected",
}
MEMOQ_VALUE_PATTERN = re.compile(r'<mq:(?:rxt|ch)\b[^>]*?\sval="([^"]*)"')
MARKUP_PATTERN = re.compile(r"<.*>|\\[a-z]|^\[.*\]$", re.DOTALL)  # HTML, RTF and BBCode


def get_skip_reasons(unit: Element) -> dict[str | None, str]:
    """Return why segments of `unit` are unconfirmed, by segment id. The key None applies to all."""
    reasons: dict[str | None, str] = {}
    if reason := MEMOQ_SKIP_REASONS.get(unit.get(MEMOQ_STATUS, "").lower()):
        reasons[None] = reason
    for definition in unit.iterfind(f"{TRADOS_NAMESPACE}seg-defs/{TRADOS_NAMESPACE}seg"):
        # A split segment has the id `1 a`, which its marker spells `1_x0020_a`.
        segment_id = definition.get("id", "").replace(" ", "_x0020_")
        status = definition.get("conf", "")
        if status.startswith("Rejected"):
            reasons[segment_id] = "rejected"
        elif status in ("", "Draft") and definition.get("origin") in TRADOS_MACHINE_ORIGINS:
            reasons[segment_id] = "machine draft"
        elif status == "Draft":
            reasons[segment_id] = "draft"
    return reasons


class PlaceholderResolver:
    """Looks up the text of placeholders whose content is stored outside the segment."""

    def __init__(self) -> None:
        self.trados_texts: dict[str | None, str] = {}  # by tag id
        self.original_data: dict[str | None, str] = {}  # by data id, for the current unit
        self.is_memoq = False

    def add_trados_tag(self, tag: Element) -> None:
        """Record the definition `tag` from the header of a Trados file."""
        self.trados_texts.pop(tag.get("id"), None)  # Each <file> numbers its own tags.
        if text := parse_placeholder_code(tag.findtext(f"{TRADOS_NAMESPACE}ph") or ""):
            self.trados_texts[tag.get("id")] = text

    def start_unit(self, unit: Element) -> None:
        """Record the original data of `unit`, whose placeholders are resolved next."""
        self.is_memoq = MEMOQ_STATUS in unit.attrib
        self.original_data = {
            data.get("id"): data.text or "" for data in unit.iterfind("{*}originalData/{*}data")
        }

    def get_text(self, placeholder: Element) -> str:
        """Return the text that `placeholder` represents, or an empty string for formatting."""
        code = placeholder.text or ""
        if self.is_memoq and code == "{}":  # memoQ's mark for an inline object, not a variable
            return ""
        if value := MEMOQ_VALUE_PATTERN.match(code):
            return parse_placeholder_code(html.unescape(value[1]))
        data = self.original_data.get(placeholder.get("dataRef"), "")
        if data and not MARKUP_PATTERN.search(data):
            return parse_placeholder_code(data) or data
        return get_placeholder_text(placeholder) or self.trados_texts.get(placeholder.get("id"), "")

"""Reads Qt Linguist translation files."""

import re
from collections.abc import Iterator

from backwords.components.corpora.formats.po import detect_catalog_direction
from backwords.components.corpora.formats.xml_units import Element, extract_text_pair, read_units
from backwords.components.corpora.language_tags import Direction, infer_target_language
from backwords.components.corpora.records import CorpusEntry

SKIP_REASONS_BY_TYPE = {"unfinished": "unfinished", "obsolete": "obsolete", "vanished": "obsolete"}
LOCALE_SUFFIX_PATTERN = re.compile(r"_([a-z]{2,3}(?:_[A-Z]{2})?\.ts)\b")  # as in `app_pt_BR.ts`


def read_qt(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry]:
    """Yield an entry for each message of the TS file `path`, in the direction of `languages`."""
    direction = None
    for message in read_units(path, "TS", ("message",)):
        direction = direction or _detect_direction(message.getroottree().getroot(), path, languages)
        entry = _extract_entry(message)
        yield entry if isinstance(entry, str) or direction is Direction.FORWARD else entry[::-1]


def _detect_direction(root: Element, path: str, languages: tuple[str, str]) -> Direction:
    source_tag = root.get("sourcelanguage", "")
    target_tag = root.get("language", "")
    if not target_tag and (suffix := LOCALE_SUFFIX_PATTERN.search(path)):
        target_tag = infer_target_language(suffix[1], languages, source_tag) or ""
    return detect_catalog_direction(
        source_tag=source_tag, target_tag=target_tag, path=path, languages=languages
    )


def _extract_entry(message: Element) -> CorpusEntry:
    source = message.find("source")
    translation = message.find("translation")
    if source is None or not (source.text or len(source)):
        return "no original"
    if translation is None:
        return "untranslated"
    if reason := SKIP_REASONS_BY_TYPE.get(translation.get("type", "")):
        return reason
    # One source, such as `%n file(s)`, stands for every form. The last is the general plural.
    form = [translation, *translation.findall("numerusform")][-1]
    longest_variant = next(form.iterchildren("lengthvariant"), form)
    pair = extract_text_pair(source, longest_variant)
    return pair if pair[1].strip() else "untranslated"

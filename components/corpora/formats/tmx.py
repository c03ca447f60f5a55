"""Reads TMX translation memories."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from backwords.components.corpora.formats.xml_units import (
    XML_LANG,
    Element,
    extract_text_pair,
    read_units,
)
from backwords.components.corpora.language_tags import infer_script, score_language_match
from backwords.components.corpora.records import CorpusEntry, OtherLanguagesError
from backwords.trainer.utils.errors import InputError

MAX_REPORTED_TAGS = 30


def read_tmx(path: str, languages: tuple[str, str]) -> Iterator[CorpusEntry]:
    """Yield an entry for each translation unit of `path`, in the direction of `languages`.

    A file that has no unit in both languages, or that mixes scripts, raises `InputError`.
    """
    unmatched_tags: set[str] = set()
    first_tags: tuple[str, str] | None = None  # of the first sentence pair
    for unit in read_units(path, "tmx", ("tu",)):
        segments_by_tag: dict[str, Element] = {}
        for variant in unit.iterchildren("{*}tuv"):
            tag = variant.get(XML_LANG) or variant.get("lang") or ""
            for segment in variant.iterchildren("{*}seg"):
                segments_by_tag.setdefault(tag, segment)
        if tags := _select_tags(tuple(segments_by_tag), languages):
            first_tags = first_tags or tags
            if tags != first_tags:
                _reject_mixed_scripts(first_tags, tags, path)
            yield extract_text_pair(segments_by_tag[tags[0]], segments_by_tag[tags[1]])
        else:
            if len(unmatched_tags) < MAX_REPORTED_TAGS:
                unmatched_tags.update(segments_by_tag)
            yield "untranslated" if len(segments_by_tag) < 2 else "other languages"
    if unmatched_tags and not first_tags:
        tag_list = ", ".join(sorted(tag or "unspecified" for tag in unmatched_tags))
        raise OtherLanguagesError(
            f"{path} has no unit in both {languages[0]} and {languages[1]}. Its languages are "
            f"{tag_list}: check the language pair."
        )


@lru_cache(maxsize=64)
def _select_tags(tags: tuple[str, ...], languages: tuple[str, str]) -> tuple[str, str] | None:
    """Return the two distinct `tags` that best match `languages`, or None."""

    def rank_candidates(language: str) -> list[str]:
        candidates = [tag for tag in tags if score_language_match(tag, language)]
        candidates.sort(key=lambda tag: -score_language_match(tag, language))
        return candidates[:2]  # One tag can be the best match for both `pt` and `pt_BR`.

    tag_pairs = product(rank_candidates(languages[0]), rank_candidates(languages[1]))
    return next(((source, target) for source, target in tag_pairs if source != target), None)


def _reject_mixed_scripts(first_tags: tuple[str, str], tags: tuple[str, str], path: str) -> None:
    for first_tag, tag in zip(first_tags, tags, strict=True):
        if infer_script(first_tag) != infer_script(tag):
            raise InputError(
                f"{path} has some units in {first_tag} and others in {tag}, which use different "
                "scripts. Specify the script in the language pair, as in en-zh_Hans or "
                "en-sr_Latn, or export each script to a separate file."
            )

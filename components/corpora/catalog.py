"""The URLs, checksums and archive members of the named corpora."""

from collections.abc import Iterator
from typing import NamedTuple

from backwords.components.corpora.download import (
    download_file,
    extract_members,
    get_cache_path,
    get_extracted_path,
)
from backwords.trainer.utils.errors import InputError


class Archive(NamedTuple):
    """A published tar file that contains line-aligned text files."""

    url: str
    checksum: str  # ALGORITHM:DIGEST
    members: dict[str, str]  # path inside the archive, by language


def _format_member_paths(pattern: str) -> dict[str, str]:
    return {language: pattern.format(language) for language in ("en", "fr")}


WMT14_ARCHIVES = {
    "wmt14": [
        Archive(
            "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
            "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
            _format_member_paths("training/europarl-v7.fr-en.{}"),
        ),
        Archive(
            "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
            "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
            _format_member_paths("commoncrawl.fr-en.{}"),
        ),
        Archive(
            "https://www.statmt.org/wmt13/training-parallel-un.tgz",
            "sha256:29141b5c1eba149a94f7a59d3b1a834b2e47fe0f8758d68dcd77a3d3f497ee47",
            _format_member_paths("un/undoc.2000.fr-en.{}"),
        ),
        Archive(
            "https://www.statmt.org/wmt14/training-parallel-nc-v9.tgz",
            "sha256:cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
            _format_member_paths("training/news-commentary-v9.fr-en.{}"),
        ),
        Archive(
            "https://www.statmt.org/wmt10/training-giga-fren.tar",
            "sha256:3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a",
            _format_member_paths("giga-fren.release2.fixed.{}.gz"),
        ),
    ],
    "wmt14:valid": [
        Archive(
            "https://data.statmt.org/wmt19/translation-task/dev.tgz",
            "sha256:7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
            _format_member_paths("dev/newstest2013.{}"),
        ),
    ],
    "wmt14:test": [
        Archive(
            "https://statmt.org/wmt14/test-full.tgz",
            "md5:a8cd784e006feb32ac6f3d9ec7eb389a",
            {
                "en": "test-full/newstest2014-fren-src.en.sgm",
                "fr": "test-full/newstest2014-fren-ref.fr.sgm",
            },
        ),
    ],
}

MULTI30K_URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/"
)
MULTI30K_PREFIXES = {
    "multi30k": "train",
    "multi30k:valid": "val",
    "multi30k:test": "test_2016_flickr",
}
MULTI30K_SHA256 = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
}


def fetch_corpus(name: str, languages: tuple[str, str]) -> Iterator[tuple[str, ...]]:
    """Yield the cached (source, target) paths of each part of the corpus `name` for `languages`.

    A part is downloaded only when the iteration reaches it.
    """
    available_languages = ("en", "fr") if name in WMT14_ARCHIVES else ("en", "fr", "de")
    if not set(languages) <= set(available_languages):
        raise InputError(
            f"{name} has no {'-'.join(languages)} pairs. "
            f"Choose two of {', '.join(available_languages)}."
        )
    if name in MULTI30K_PREFIXES:
        yield tuple(_fetch_multi30k_file(name, language) for language in languages)
    else:
        for archive in WMT14_ARCHIVES[name]:
            yield _fetch_archive_members(archive, languages)


def _fetch_multi30k_file(name: str, language: str) -> str:
    file_name = f"{MULTI30K_PREFIXES[name]}.{language}.gz"
    return str(download_file(MULTI30K_URL + file_name, f"sha256:{MULTI30K_SHA256[file_name]}"))


def _fetch_archive_members(archive: Archive, languages: tuple[str, str]) -> tuple[str, ...]:
    members = [archive.members[language] for language in languages]
    archive_path = get_cache_path(archive.url, archive.checksum)
    paths = [get_extracted_path(archive_path, member) for member in members]
    if not all(path.exists() for path in paths):
        extract_members(download_file(archive.url, archive.checksum), members)
    return tuple(map(str, paths))

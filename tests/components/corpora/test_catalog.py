import gzip

import pytest

from backwords.components.corpora import catalog
from backwords.components.corpora.discovery import NAMED_CORPORA
from backwords.trainer.utils.errors import InputError
from tests.components.corpora.mirror_server import create_members, create_tar

pytestmark = pytest.mark.usefixtures("mirror")


MULTI30K_PATH = "/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/"


SGML_TEMPLATE = '<srcset>\n<doc docid="1">\n<seg id="1">{}</seg>\n</doc>\n</srcset>\n'


def publish_test_set(mirror, english, french):
    members = {
        "test-full/newstest2014-fren-src.en.sgm": english,
        "test-full/newstest2014-fren-ref.fr.sgm": french,
    }
    mirror.publish_file("/wmt14/test-full.tgz", create_tar(members))


def test_every_named_corpus_has_catalog_entry():
    assert catalog.WMT14_ARCHIVES.keys() | catalog.MULTI30K_PREFIXES.keys() == NAMED_CORPORA


def test_wmt14_concatenates_five_archives_in_order(mirror, read_pairs):
    for path, pattern, french in [
        ("wmt13/training-parallel-europarl-v7.tgz", "training/europarl-v7.fr-en.{}", b"1"),
        ("wmt13/training-parallel-commoncrawl.tgz", "commoncrawl.fr-en.{}", b"2"),
        ("wmt13/training-parallel-un.tgz", "./un/undoc.2000.fr-en.{}", b"3"),
        ("wmt14/training-parallel-nc-v9.tgz", "training/news-commentary-v9.fr-en.{}", b"4\r4"),
        ("wmt10/training-giga-fren.tar", "giga-fren.release2.fixed.{}.gz", b"5"),
    ]:
        mode = "w" if path.endswith(".tar") else "w:gz"
        mirror.publish_file(f"/{path}", create_tar(create_members(pattern, b"a", french), mode))
    actual = read_pairs("wmt14", ("fr", "en"), encoding="utf-16")
    assert actual == [(french, "a") for french in ["1", "2", "3", "4\r4", "5"]]


def test_wmt14_test_set_is_extracted_from_sgml_segments(mirror, read_pairs):
    publish_test_set(
        mirror, *(SGML_TEMPLATE.format(text).encode() for text in ("S&P <5", "S&P à 5"))
    )
    assert read_pairs("wmt14:test") == [("S&P <5", "S&P à 5")]


def test_published_sgml_matches_plain_newstest2014(mirror, read_pairs, shared_data):
    files = (
        shared_data / f"newstest/newstest2014-fren-{side}.sgm.gz" for side in ("src.en", "ref.fr")
    )
    publish_test_set(mirror, *(gzip.decompress(file.read_bytes()) for file in files))
    actual = read_pairs("wmt14:test")
    plain = read_pairs(shared_data / "newstest/newstest2014")
    assert len(actual) == 3003
    assert sum(pair != plain_pair for pair, plain_pair in zip(actual, plain, strict=True)) == 5


def test_published_multi30k_matches_built_in_checksums(mirror, read_pairs, shared_data):
    local_prefixes = {"train": "train", "val": "val", "test_2016_flickr": "test2016"}
    for published_prefix, local_prefix in local_prefixes.items():
        for language in ("en", "fr", "de"):
            data = (shared_data / f"multi30k/{local_prefix}.{language}.gz").read_bytes()
            mirror.files[f"{MULTI30K_PATH}{published_prefix}.{language}.gz"] = data
    for name, pair_count in {
        "multi30k": 29_000,
        "multi30k:valid": 1014,
        "multi30k:test": 1000,
    }.items():
        assert len(read_pairs(name)) == len(read_pairs(name, ("de", "en"))) == pair_count


def test_unavailable_language_pair_is_rejected_before_download(mirror, read_pairs):
    with pytest.raises(InputError, match="wmt14 has no en-de pairs"):
        read_pairs("wmt14", ("en", "de"))
    assert not mirror.request_offsets

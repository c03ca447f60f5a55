import io

import pytest
from babel.messages import Catalog
from babel.messages.mofile import write_mo

from backwords.trainer.utils.errors import InputError


def compile_catalog(charset="utf-8"):
    catalog = Catalog("fr", charset=charset, fuzzy=False)
    catalog.add("Summer", "Été", context="season")
    catalog.add(("a file", "files"), ("un fichier", "des fichiers"))
    output = io.BytesIO()
    write_mo(output, catalog)
    return output.getvalue()


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
def test_contexts_and_plural_forms_are_read(write_file, read_pairs, charset):
    assert sorted(read_pairs(write_file("a.mo", compile_catalog(charset)), ("fr", "en"))) == [
        ("des fichiers", "files"),
        ("un fichier", "a file"),
        ("Été", "Summer"),
    ]


def test_other_language_is_rejected(write_file, read_pairs):
    with pytest.raises(InputError, match="translates en to fr"):
        read_pairs(write_file("a.mo", compile_catalog()), ("en", "de"))


@pytest.mark.parametrize("length", [0, 10, 40, -4])
def test_truncated_catalog_is_rejected(write_file, read_pairs, length):
    with pytest.raises(InputError, match=r"a\.mo cannot be read as a compiled"):
        read_pairs(write_file("a.mo", compile_catalog()[:length]))


def test_size_is_limited(write_file, read_pairs, monkeypatch):
    monkeypatch.setattr("backwords.components.corpora.formats.mo.MAX_MO_BYTES", 99)
    with pytest.raises(InputError, match="larger than 99 bytes"):
        read_pairs(write_file("a.mo.gz", compile_catalog()))

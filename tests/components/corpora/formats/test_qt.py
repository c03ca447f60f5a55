import pytest

from backwords.trainer.utils.errors import InputError

MESSAGES = """
<message><location line="3"/><source>Yes</source><translation>Oui</translation></message>
<message><source>No</source><translation type="unfinished">Nan</translation></message>
<message><source>Old</source><translation type="vanished">Vieux</translation></message>
<message><source>Empty</source><translation/></message>
<message numerus="yes"><source>%n file(s)</source><translation>
  <numerusform>%n fichier</numerusform><numerusform>%n fichiers</numerusform>
</translation></message>
<message><source>Page<byte value="xc"/>up</source><translation variants="yes">
  <lengthvariant>Page précédente</lengthvariant><lengthvariant>Préc.</lengthvariant>
</translation></message>
"""
EXPECTED_PAIRS = [("Yes", "Oui"), ("%n file(s)", "%n fichiers"), ("Page up", "Page précédente")]


def format_qt(attributes):
    return f"<!DOCTYPE TS><TS {attributes}><context><name>Main</name>{MESSAGES}</context></TS>"


def test_only_finished_messages_are_read(write_file, read_pairs, count_skipped):
    path = write_file("app.ts", format_qt('language="fr_FR"'))
    assert read_pairs(path) == EXPECTED_PAIRS
    assert read_pairs(path, ("fr", "en")) == [pair[::-1] for pair in EXPECTED_PAIRS]
    assert count_skipped(path) == {"unfinished": 1, "obsolete": 1, "untranslated": 1}


@pytest.mark.parametrize(("name", "attributes"), [("app.ts", 'language="de"'), ("app_de.ts", "")])
def test_other_language_is_rejected(write_file, read_pairs, name, attributes):
    with pytest.raises(InputError, match="translates en to de"):
        read_pairs(write_file(name, format_qt(attributes)))

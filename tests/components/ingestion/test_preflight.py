import pytest

from backwords.components.ingestion.preflight import check_corpora
from backwords.components.settings import Corpora
from backwords.trainer.utils.errors import InputError


def test_table_without_header_is_rejected_for_two_language_pairs(tmp_path):
    (tmp_path / "table.tsv").write_text("A cat.\tUn chat.\nA dog.\tUn chien.\n")
    with pytest.raises(InputError, match="same text for en-fr and en-de"):
        check_corpora(Corpora(pairs=["en-fr", "en-de"], data={"train": f"{tmp_path}/table.tsv"}))

import codecs
import csv
import io
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backwords.components.ingestion.dropped_pairs import PartFile, merge_part_files
from backwords.components.ingestion.line_bytes import count_bytes
from backwords.components.ingestion.preview import preview_corpus
from backwords.components.settings import Corpora
from backwords.trainer.utils.errors import InputError
from benchmarks import cleaning

ENGLISH = "The committee will publish its report on the budget next week."
FRENCH = "La commission publiera son rapport sur le budget la semaine prochaine."
GERMAN = "Der Ausschuss wird seinen Bericht über den Haushalt nächste Woche veröffentlichen."


@pytest.fixture
def list_drop_reasons(tmp_path):
    """Previews pairs, and returns the reason for each dropped one."""

    def preview_pairs(pairs, language="fr", **data):
        for suffix, lines in zip(("en", language), zip(*pairs, strict=True), strict=True):
            (tmp_path / f"corpus.{suffix}").write_text("\n".join(lines) + "\n")
        corpora = Corpora(pairs=[f"en-{language}"], data={"train": f"{tmp_path}/corpus"} | data)
        preview_corpus(corpora, io.StringIO(), str(tmp_path / "dropped.tsv"))
        with open(tmp_path / "dropped.tsv", encoding="utf-8-sig", newline="") as file:
            return [row["reason"] for row in csv.DictReader(file, dialect="excel-tab")]

    return preview_pairs


@pytest.mark.parametrize(
    ("language", "source", "target"),
    [
        ("fr", "Pause", "Pause"),
        ("fr", "Options...", "Options..."),
        ("fr", "Page %(number)s / %(total)s", "Page %(number)s / %(total)s"),
        ("fr", "%s: %s (%d, %d)", "%s : %s (%d, %d)"),
        ("fr", 'See <a href="https://example.org/a">the help</a>', 'Voir <a href="/">l’aide</a>'),
        ("fr", "It costs 1,234.50 euros in 2019.", "En 2019, il coûte 1\u202f234,5 euros."),
        ("fr", "We saw 12 cats and two dogs.", "Nous avons vu douze chats."),
        ("fr", "It opens at 3:05 p.m.", "Il ouvre à 15 h 05."),
        ("fr", "The war of 1950-53", "La guerre de 1950 à 1953"),
        ("fr", "It is 40 miles away.", "Il est à 64 km."),
        ("fr", "Scottish Council of Independent Schools", "Le Scottish Council"),
        ("ar", "There are 25 rooms.", "هناك ٢٥ غرفة."),
        ("hi", "2.5 million people", "२५ लाख लोग"),
        ("th", "It opened in 2018.", "เปิดในปี พ.ศ. 2561"),
        ("ja", "10,500 people came.", "1万500人が来た。"),
        ("zh", "3 people came in May.", "5月来了三个人。"),
        ("zh_Hant", "Authentication information cannot be recovered", "無法恢復驗證資訊"),
        ("ku", "The file might be corrupt.", "Dosyeya hilbijartî dibe ku xerabe be an jî nebe."),
        ("nb", ENGLISH, "Udvalget offentliggør sin betænkning om budgettet i næste uge."),
        ("xx", ENGLISH, GERMAN),
        ("hi_Latn", ENGLISH, GERMAN),
        ("fr", ENGLISH, f"{FRENCH}\uffff"),
        ("ta", "Thank you for your kind help.", "உங்கள் அன்பான உதவிக்கு மிக்க நன்றி தெரிவிக்கிறேன்."),
        ("th", "word " * 90, "ประเทศไทย" * 60),
        ("my", "word " * 90, "မြန်မာနိုင်ငံ " * 50),
    ],
)
def test_valid_pair_is_kept(list_drop_reasons, language, source, target):
    assert list_drop_reasons([(source, target)], language) == []


@pytest.mark.parametrize(
    ("language", "source", "target", "reason"),
    [
        ("fr", "I love you.", "I love you.", "copied"),
        ("fr", "Could not open the file", "Could not open the file", "copied"),
        ("zh", "委员会将于下周公布预算报告", "委员会将于下周公布预算报告", "copied"),
        ("fr", "The results", "12.5 | 13.7 | 18.2", "non-text"),
        ("fr", "Read the whole story", "https://example.org/story", "non-text"),
        ("fr", "The first cell", '<td class="first"></td><td></td><br/>', "non-text"),
        ("fr", "Articles 5 and 17 apply.", "Les articles 5 et 18 s’appliquent.", "number mismatch"),
        ("ar", "There are 25 rooms.", "هناك ٣٧ غرفة.", "number mismatch"),
        ("fr", ENGLISH, GERMAN, "wrong language"),
        ("fr", GERMAN, FRENCH, "wrong language"),
        ("fr", ENGLISH, ENGLISH.rstrip("."), "wrong language"),
        ("zh", ENGLISH, "委員会は来週、予算に関する報告書を公表します。", "wrong language"),
        ("zh", "word " * 90, "报告" * 200, "too long"),
    ],
)
def test_invalid_pair_is_dropped(list_drop_reasons, language, source, target, reason):
    assert list_drop_reasons([(source, target)], language) == [reason]


def test_ratio_is_relative_to_corpus(list_drop_reasons):
    typical_pairs = [(f"{'a' * 90} {number}", f"{'b' * 170} {number}") for number in range(30)]
    assert list_drop_reasons([*typical_pairs, ("a" * 90, "b" * 390)], "xx") == []
    assert list_drop_reasons([*typical_pairs, ("a" * 90, "b" * 40)], "xx") == ["unequal in length"]


def test_unrelated_sides_do_not_define_typical_ratio(list_drop_reasons):
    pairs = [(f"Item {number}", FRENCH) for number in range(30)]
    assert list_drop_reasons(pairs) == ["unequal in length"] * 30


def test_labels_of_untranslated_corpus_are_dropped(list_drop_reasons):
    assert list_drop_reasons([(f"Item {number}",) * 2 for number in range(30)]) == ["copied"] * 30


def test_demo_corpus_is_kept_also_in_unidentifiable_form(list_drop_reasons, phrases):
    assert list_drop_reasons(phrases) == []
    encoded = [tuple(codecs.encode(side, "rot13") for side in pair) for pair in phrases]
    assert list_drop_reasons(encoded) == []
    assert list_drop_reasons([(en.upper(), fr.upper()) for en, fr in phrases[:300]]) == []


def test_preview_replaces_only_its_own_unmodified_file(list_drop_reasons, tmp_path):
    assert list_drop_reasons([(ENGLISH, ENGLISH)]) == ["copied"]
    assert list_drop_reasons([(ENGLISH, GERMAN)]) == ["wrong language"]
    path = tmp_path / "dropped.tsv"
    for content in (path.read_bytes() + b"reviewed\n", b"user data"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not written by Backwords"):
            list_drop_reasons([(ENGLISH, FRENCH)])
        assert path.read_bytes() == content


def test_retried_tasks_write_each_dropped_pair_once(tmp_path):
    for _ in range(2):
        part_file = PartFile(str(tmp_path), "0")
        part_file.create_listener("en-fr")("copied", [['@a\t"b', " -1"]])
        part_file.close()
    for _ in range(2):
        merge_part_files([part_file.path], str(tmp_path / "merged"), str(tmp_path))
        Path(part_file.path).unlink(missing_ok=True)
    with open(tmp_path / "merged", newline="") as file:
        _, *rows = csv.reader(file, dialect="excel-tab")
    assert rows == [["copied", "en-fr", "'@a\t\"b", "' -1"]]


@given(st.lists(st.text("aé 字", max_size=5), min_size=1), st.integers(0, 3))
def test_byte_counts_match_python_on_sliced_columns(lines, start):
    column = pa.chunked_array([lines], pa.string())[start:]
    assert count_bytes(column, b" ").tolist() == [line.count(" ") for line in lines[start:]]


def test_known_noise_in_europarl_is_dropped(shared_data):
    drop_rates = cleaning.measure_noise_drop_rates(shared_data)
    assert drop_rates.pop(cleaning.CLEAN) < 0.01
    assert len(drop_rates) == 5
    assert min(drop_rates.values()) >= 0.9, drop_rates


@pytest.mark.parametrize("language", cleaning.NTREX_LANGUAGES)
def test_professional_translations_are_kept(shared_data, language):
    assert cleaning.measure_ntrex_retention(shared_data, language) >= 0.98


def test_software_catalogs_are_kept(shared_data):
    assert cleaning.measure_catalog_retention(shared_data) >= 0.95


def test_multi30k_is_kept(shared_data):
    _, statistics = cleaning.apply_filters(shared_data / "multi30k/train", "en-fr")
    assert statistics.kept_count >= 0.999 * statistics.read_count

import pytest

from backwords.trainer.utils.errors import InputError
from tests.components.corpora.formats.xml_builders import format_tmx, format_tmx_unit


def test_tmx_units_are_selected_by_normalized_language_tag(write_file, read_pairs, count_skipped):
    units = (
        format_tmx_unit(('xml:lang="en-GB"', "one"), ('xml:lang="FR"', "un"))
        + format_tmx_unit(('lang="fr_CA"', "deux"), ('lang="de"', "zwei"), ('lang="EN"', "two"))
        + format_tmx_unit(('lang="en"', "three"), ('lang="fr-BE"', "troes"), ('lang="fr"', "trois"))
        + format_tmx_unit(('lang="en"', "four"), ('lang="frr"', "fjauer"))
        + format_tmx_unit(('lang="en"', "five"))
    )
    path = write_file("a.tmx", format_tmx(units))
    assert read_pairs(path, ("fr", "en")) == [("un", "one"), ("deux", "two"), ("trois", "three")]
    assert count_skipped(path) == {"other languages": 1, "untranslated": 1}
    with pytest.raises(InputError, match=r"no unit in both en and it.*en-GB"):
        read_pairs(path, ("en", "it"))


def test_tmx_pairs_never_mix_scripts(write_file, read_pairs):
    english = ('lang="en"', "Open")
    simplified = ('lang="zh-CN"', "打开")
    traditional = ('lang="zh-TW"', "開啟")
    two_script_units = format_tmx_unit(english, traditional, simplified) + format_tmx_unit(
        english, simplified, traditional
    )
    assert (
        read_pairs(write_file("a.tmx", format_tmx(two_script_units)), ("en", "zh"))
        == [("Open", "打开")] * 2
    )
    mixed = write_file(
        "b.tmx", format_tmx(two_script_units + format_tmx_unit(english, traditional))
    )
    assert read_pairs(mixed, ("en", "zh_Hant")) == [("Open", "開啟")] * 3
    with pytest.raises(InputError, match="some units in zh-CN and others in zh-TW"):
        read_pairs(mixed, ("en", "zh"))

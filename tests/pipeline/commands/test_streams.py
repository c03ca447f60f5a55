import numpy as np
import pytest

from backwords.pipeline.commands.streams import check_output_path, save_rows
from backwords.trainer.utils.errors import InputError


def test_save_rows_overwrites_its_earlier_output(tmp_path):
    path = tmp_path / "vectors.npy"
    path.touch()
    for row_count in (3, 0, 2):
        expected = np.arange(row_count * 4, dtype="float32").reshape(row_count, 4)
        save_rows(str(path), [expected[:1], expected[1:]], 4)
        np.testing.assert_array_equal(np.load(path), expected, strict=True)
    np.testing.assert_array_equal(np.load(path, mmap_mode="r"), expected)


def test_save_rows_does_not_overwrite_user_array(tmp_path):
    path = tmp_path / "vectors.npy"
    np.save(path, np.ones((2, 4), "float32"))
    with pytest.raises(InputError, match=r"vectors\.npy exists"):
        save_rows(str(path), [np.zeros((2, 4))], 4)
    assert np.load(path).all()


@pytest.mark.parametrize("name", ["text.en", "sub/../text.en", "symlink", "hardlink"])
def test_input_file_is_rejected_as_output_under_any_name(tmp_path, name):
    path = tmp_path / "text.en"
    path.write_text("A dog runs.\n")
    (tmp_path / "sub").mkdir()
    (tmp_path / "symlink").symlink_to(path)
    (tmp_path / "hardlink").hardlink_to(path)
    with path.open() as stdin, pytest.raises(InputError, match="also the standard input"):
        check_output_path(f"{tmp_path}/{name}", stdin.fileno())

import pytest

from backwords.pipeline.runners.lock import lock_work_directory
from backwords.trainer.utils.errors import InputError


def assert_lock_is_unavailable(directory, run_id):
    with (
        pytest.raises(InputError, match="Another run"),
        lock_work_directory(str(directory), run_id),
    ):
        pass


@pytest.mark.parametrize(
    ("first_run_id", "second_run_id"),
    [(None, None), ("monday", None), (None, "monday"), ("monday", "tuesday")],
)
def test_second_run_is_rejected_until_first_ends(tmp_path, first_run_id, second_run_id):
    with lock_work_directory(str(tmp_path), second_run_id):  # its id stays in the holder file
        pass
    with lock_work_directory(str(tmp_path), first_run_id):
        assert_lock_is_unavailable(tmp_path, second_run_id)
    with lock_work_directory(str(tmp_path), second_run_id):
        pass


def test_tasks_of_one_run_share_lock_until_last_ends(tmp_path):
    with lock_work_directory(str(tmp_path), "monday"):
        with lock_work_directory(str(tmp_path), "monday"):
            pass
        assert_lock_is_unavailable(tmp_path, None)

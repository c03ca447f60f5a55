import asyncio
import shutil
from pathlib import Path

import pytest
from tensorflow_serving.apis.get_model_status_pb2 import ModelVersionStatus

from backwords.serving.server.version_manager import VersionManager
from backwords.trainer.utils.errors import InputError


class FakeModel:
    closed = False

    def close(self):
        self.closed = True


@pytest.fixture
def base_path(tmp_path):
    return tmp_path / "serving" / "en-de"


def push_version(base_path, number, graph="valid"):
    (base_path / str(number)).mkdir(parents=True, exist_ok=True)
    (base_path / str(number) / "saved_model.pb").write_text(graph)


def start_manager(model_path, is_in_use=lambda model: False):
    load_attempts = []

    def load_model(directory):
        load_attempts.append(Path(directory).name)
        if Path(directory, "saved_model.pb").read_text() == "truncated":
            raise ValueError("truncated graph")
        return FakeModel()

    manager = VersionManager(str(model_path), is_in_use, load_model)
    asyncio.run(manager.load_initial_version())
    return manager, load_attempts


def update_version(manager):
    asyncio.run(manager.update_version())
    return manager.current.number


def test_numerically_highest_version_is_served_under_base_path_name(base_path):
    push_version(base_path, 9)
    push_version(base_path, 10)
    for model_path in (base_path, f"{base_path}/", base_path.parents[1]):
        manager, _ = start_manager(model_path)
        assert (manager.name, manager.current.number) == ("en-de", 10)


def test_pinned_version_is_named_after_language_pairs(saved_model_directory):
    assert VersionManager(str(saved_model_directory), lambda model: False).name == "en-fr"


def test_version_in_use_stays_open_without_delaying_later_versions(base_path):
    push_version(base_path, 1)
    models_in_use = []
    manager, _ = start_manager(base_path, models_in_use.__contains__)
    first_model = manager.current.model
    models_in_use.append(first_model)

    async def run_scenario():
        for number in (2, 3):
            push_version(base_path, number)
            await manager.update_version()
            assert manager.current.number == number
        assert not first_model.closed
        assert manager.statuses[1].state == ModelVersionStatus.UNLOADING
        models_in_use.clear()
        await asyncio.gather(*manager.unload_tasks)

    asyncio.run(asyncio.wait_for(run_scenario(), 60))
    assert first_model.closed
    assert manager.statuses[1].state == ModelVersionStatus.END


def test_failed_version_is_reported_and_retried_only_after_change(base_path):
    push_version(base_path, 1)
    manager, load_attempts = start_manager(base_path)
    push_version(base_path, 2, "truncated")
    assert [update_version(manager), update_version(manager)] == [1, 1]
    assert load_attempts == ["1", "2"]
    assert manager.statuses[2].status.error_message == "truncated graph"
    push_version(base_path, 2)
    assert update_version(manager) == 2


def test_deleted_version_falls_back_to_older_one_if_any(base_path):
    push_version(base_path, 1)
    push_version(base_path, 2)
    manager, _ = start_manager(base_path)
    shutil.rmtree(base_path / "2")
    assert update_version(manager) == 1
    shutil.rmtree(base_path)
    assert update_version(manager) == 1


def test_startup_serves_highest_loadable_version_or_reports_errors(base_path):
    push_version(base_path, 2, "truncated")
    with pytest.raises(InputError, match="truncated graph"):
        start_manager(base_path)
    push_version(base_path, 1)
    manager, _ = start_manager(base_path)
    assert manager.current.number == 1

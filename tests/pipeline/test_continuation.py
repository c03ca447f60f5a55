import numpy as np

from backwords.pipeline.config.loader import load_config
from backwords.pipeline.history import read_last_run
from backwords.serving.export.weight_reader import read_trained_models
from backwords.serving.repository.metadata import ModelMetadata
from backwords.serving.repository.rollback import roll_back
from backwords.serving.repository.versions import list_versions

# One step at this learning rate leaves the initial weights recognizable.
NEGLIGIBLE_UPDATE = {"training.max_steps": 1, "training.learning_rate": 1e-6}


def get_weights(version_directory):
    (member,) = read_trained_models(version_directory)
    return np.concatenate([member.weights[name].ravel() for name in sorted(member.weights)])


def get_continued_from(directory):
    config = load_config(directory / "backwords.yaml")
    start_artifact = read_last_run(config.workdir, config.metadata).outputs["Vocabulary/start"]
    return {
        name.removeprefix("continued_from_"): value.string_value
        for name, value in start_artifact.custom_properties.items()
        if name.startswith("continued_from_")
    }


def test_run_after_rollback_continues_from_served_version(create_project, run_pipeline):
    directory = create_project(
        continue_training=True,
        training={"max_steps": 3, "learning_rate": 0.02, "warmup_steps": 0},
        search={"beam": 1},
        gate={"enabled": False},
    )
    base_path = str(directory / "work/serving/en-fr")
    run_pipeline(directory)
    assert get_continued_from(directory) == {}
    run_pipeline(directory, **{"training.seed": 2})
    run_pipeline(directory, **NEGLIGIBLE_UPDATE)
    assert get_continued_from(directory)["version"] == "2"
    assert run_pipeline(directory, **NEGLIGIBLE_UPDATE).executed == []
    assert list_versions(base_path) == [1, 2, 3]

    roll_back(base_path, 1)
    run_pipeline(directory, **NEGLIGIBLE_UPDATE)
    restored_identity = ModelMetadata.read(f"{base_path}/1").identity
    assert get_continued_from(directory) == {"version": "4", "identity": restored_identity}
    pushed_weights = get_weights(f"{base_path}/5")
    np.testing.assert_allclose(pushed_weights, get_weights(f"{base_path}/1"), atol=1e-4)
    assert np.abs(pushed_weights - get_weights(f"{base_path}/2")).max() > 1e-2

    assert run_pipeline(directory, **NEGLIGIBLE_UPDATE).executed == []
    assert list_versions(base_path) == [1, 2, 3, 4, 5]

import json
import multiprocessing
import runpy
import sys

import pytest

from backwords.pipeline.config.loader import load_config
from backwords.trainer.utils.errors import InputError


@pytest.fixture
def run_module(monkeypatch):
    """Runs `python -m` in a new process, forked from one that has imported only TFX."""
    process_context = multiprocessing.get_context("forkserver")
    process_context.set_forkserver_preload(["tfx.v1"])

    def run(python, option, module, *arguments, cwd):
        assert (python, option) == ("python", "-m")
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        monkeypatch.chdir(cwd)
        process = process_context.Process(
            target=runpy.run_module, args=(module, None, "__main__", True)
        )
        process.start()
        process.join()
        assert process.exitcode == 0

    return run


def test_container_commands_run_separately_and_push_model(
    create_initialized_project, run_program, run_module, assert_model_is_served
):
    components = pytest.importorskip("kfp.components")
    kubeflow_settings = {"image": "backwords:1", "gpus": 2, "memory_gb": 24}
    directory = create_initialized_project(engine="kubeflow", kubeflow=kubeflow_settings)
    run_program("python", "pipeline.py", cwd=directory)
    job = json.loads((directory / "en-fr.json").read_text())
    spec = job.get("pipelineSpec", job)
    tasks = spec["root"]["dag"]["tasks"]
    loaded_component = components.load_component_from_text(json.dumps(spec))
    assert set(loaded_component.pipeline_spec.root.dag.tasks) == set(tasks)

    outputs_by_task = {}
    while ready_names := [
        name
        for name, task in tasks.items()
        if name not in outputs_by_task
        and set(task.get("dependentTasks", [])) <= set(outputs_by_task)
    ]:
        name = ready_names[0]
        definition = spec["components"][tasks[name]["componentRef"]["name"]]
        container = spec["deploymentSpec"]["executors"][definition["executorLabel"]]["container"]
        resources = container["resources"]
        assert (container["image"], resources["memoryLimit"]) == ("backwords:1", 24)
        assert int(resources.get("accelerator", {}).get("count", 0)) == 2 * (name == "Trainer")
        assert not tasks[name].get("cachingOptions", {}).get("enableCache")
        outputs_by_task[name] = run_container(
            container,
            task=tasks[name],
            definition=definition,
            outputs_by_task=outputs_by_task,
            task_directory=directory / name,
            run_module=run_module,
        )
    assert len(outputs_by_task) == 11
    assert_model_is_served(directory)


def run_container(container, task, definition, outputs_by_task, task_directory, run_module):
    """Imitate Kubeflow's launcher: substitute {{$}}, run the command, and return its outputs."""
    task_directory.mkdir()
    inputs = task["inputs"]
    sources = {
        key: input_spec["taskOutputArtifact"]
        for key, input_spec in inputs.get("artifacts", {}).items()
    }
    outputs = {
        key: {
            "name": f"{task_directory.name}-{key}",
            "uri": f"{task_directory}/{key}",
            "type": output_spec["artifactType"],
        }
        for key, output_spec in definition["outputDefinitions"]["artifacts"].items()
    }
    invocation = {
        "inputs": {
            "artifacts": {
                key: {
                    "artifacts": [
                        outputs_by_task[source["producerTask"]][source["outputArtifactKey"]]
                    ]
                }
                for key, source in sources.items()
            },
            "parameterValues": {
                key: parameter["runtimeValue"]["constant"]
                for key, parameter in inputs["parameters"].items()
            },
        },
        "outputs": {
            "artifacts": {key: {"artifacts": [artifact]} for key, artifact in outputs.items()},
            "outputFile": f"{task_directory}/executor_output.json",
        },
    }
    arguments = [
        json.dumps(invocation) if argument == "{{$}}" else argument
        for argument in container["args"]
    ]
    run_module(*container["command"], *arguments, cwd=task_directory)
    executor_output = json.loads((task_directory / "executor_output.json").read_text())
    written_artifacts = executor_output["artifacts"]
    return {
        key: artifact | written_artifacts[key]["artifacts"][0] for key, artifact in outputs.items()
    }


def test_compiled_spec_overwrites_only_earlier_spec(create_project):
    pytest.importorskip("kfp")
    from backwords.pipeline.runners.kubeflow import compile_for_kubeflow

    directory = create_project(engine="kubeflow")
    config = load_config(directory / "backwords.yaml")
    path = compile_for_kubeflow(config, directory)
    assert compile_for_kubeflow(config, directory) == path
    path.write_text('[{"en": "a cat", "fr": "un chat"}]')
    with pytest.raises(InputError, match=r"en-fr\.json was not written by Backwords"):
        compile_for_kubeflow(config, directory)
    assert "un chat" in path.read_text()

"""Compiles the pipeline to a Kubeflow Pipelines v2 spec."""

import re
from pathlib import Path

from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineDeploymentConfig
from tfx.components import Trainer
from tfx.orchestration.kubeflow.v2.kubeflow_v2_dag_runner import (
    KubeflowV2DagRunner,
    KubeflowV2DagRunnerConfig,
)

from backwords.pipeline.config.schema import Config
from backwords.pipeline.definition import create_pipeline
from backwords.pipeline.runners.workdir import check_workdir
from backwords.trainer.utils.file_io import is_remote_path
from backwords.trainer.utils.ownership import check_replaceable, parse_json_object


def compile_for_kubeflow(config: Config, output_directory: Path) -> Path:
    """Write the spec of the pipeline of `config` into `output_directory`, and return its path."""
    # Kubeflow allows only lowercase letters, digits and hyphens in a name.
    pipeline_name = re.sub("[^a-z0-9]+", "-", config.model_name.lower())
    spec_path = output_directory / f"{pipeline_name}.json"
    check_replaceable(str(spec_path), is_generated_spec)
    # This machine may have no access to the cluster's bucket.
    if not is_remote_path(config.workdir):
        check_workdir(config.workdir)

    pipeline = create_pipeline(config)
    pipeline.pipeline_info.pipeline_name = pipeline_name
    for component in pipeline.components:
        resources = PipelineDeploymentConfig.PipelineContainerSpec.ResourceSpec()
        resources.memory_limit = config.kubeflow.memory_gb
        if config.kubeflow.gpus and isinstance(component, Trainer):
            resources.accelerator.type = config.kubeflow.gpu_type
            resources.accelerator.count = config.kubeflow.gpus
        component.with_platform_config(resources)

    runner_config = KubeflowV2DagRunnerConfig(
        display_name=pipeline_name, default_image=config.kubeflow.image, use_pipeline_spec_2_1=True
    )
    runner = KubeflowV2DagRunner(
        config=runner_config, output_dir=str(output_directory), output_filename=spec_path.name
    )
    runner.run(pipeline)
    return spec_path


def is_generated_spec(content: bytes) -> bool:
    """Return whether `content` is a Kubeflow spec that was compiled from Backwords' pipeline."""
    job = parse_json_object(content)
    match job.get("pipelineSpec", job):
        case {"deploymentSpec": {"executors": dict(executors)}}:
            return "backwords.components.corpus_gen" in str(executors)
    return False

"""Defines the pipeline's components and their connections, for every engine.

TFX's cache key for a component is its inputs and parameters. Each component therefore receives
only the settings that it uses, and a fingerprint of its own code in the parameter `code`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfx.components import ExampleValidator, Pusher, StatisticsGen, Trainer
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.orchestration.pipeline import Pipeline
from tfx.proto import pusher_pb2, trainer_pb2

from backwords.components.corpus_gen import CorpusGen
from backwords.components.evaluator import Evaluator
from backwords.components.exporter import Exporter, ExporterSettings
from backwords.components.pruner import Pruner, PrunerSettings
from backwords.components.pusher import AtomicPusherExecutor, PusherDriver
from backwords.components.reporter import Reporter
from backwords.components.serving_check import ServingCheck
from backwords.components.tokenizer import Tokenizer
from backwords.components.vocabulary import Vocabulary, VocabularyComponentSettings
from backwords.pipeline.code_fingerprint import compute_code_fingerprint
from backwords.pipeline.config.schema import Config
from backwords.pipeline.metadata_store import create_connection_config
from backwords.trainer.utils.serialization import compute_fingerprint


class DataComponents(NamedTuple):
    """The components that turn corpus files into token ids."""

    corpus_gen: BaseComponent
    statistics_gen: BaseComponent
    example_validator: BaseComponent
    vocabulary: BaseComponent
    tokenizer: BaseComponent


class TrainingComponents(NamedTuple):
    """The components that turn corpus files into an exported and evaluated model."""

    data: DataComponents
    trainers: list[BaseComponent]  # one for each model of the ensemble
    exporter: BaseComponent
    evaluator: BaseComponent

    def to_list(self) -> list[BaseComponent]:
        """Return all of the components, in execution order."""
        return [*self.data, *self.trainers, self.exporter, self.evaluator]


def create_pipeline(config: Config) -> Pipeline:
    """Return the complete TFX pipeline of `config`."""
    return create_tfx_pipeline(config, create_all_components(config))


def create_tfx_pipeline(config: Config, components: Sequence[BaseComponent]) -> Pipeline:
    """Return a pipeline of `components`, with the name, root and metadata store of `config`."""
    return Pipeline(
        pipeline_name=config.model_name,
        pipeline_root=config.pipeline_root,
        components=list(components),
        # Kubeflow runs no drivers, so its cache would not detect a changed corpus.
        enable_cache=config.engine != "kubeflow",
        metadata_connection_config=create_connection_config(config.workdir, config.metadata),
        beam_pipeline_args=config.beam_arguments,
    )


def create_all_components(config: Config) -> list[BaseComponent]:
    """Return every component of the pipeline of `config`, from ingestion to pruning."""
    training = create_training_components(config, has_baseline=True)
    model = training.exporter.outputs["model"]
    serving_check = ServingCheck(model=model, code=_fingerprint_component("serving_check"))
    pusher = _create_pusher(config, training, serving_check)
    reporter = Reporter(
        examples=training.data.corpus_gen.outputs["examples"],
        model=model,
        evaluation=training.evaluator.outputs["evaluation"],
        servable=serving_check.outputs["blessing"],
        pushed=pusher.outputs["pushed_model"],
        workdir=config.workdir,
        base=config.base_path,
        code=_fingerprint_component("reporter"),
    )
    components = [*training.to_list(), serving_check, pusher, reporter]
    if config.keep:
        pruner_settings = PrunerSettings(
            keep=config.keep,
            ensemble_size=config.ensemble,
            base_path=config.base_path,
            pipeline_root=config.pipeline_root,
            checkpoint_root=config.checkpoint_root,
        )
        pruner = Pruner(
            report=reporter.outputs["report"],
            settings=pruner_settings.model_dump_json(),
            code=_fingerprint_component("pruner"),
        )
        components.append(pruner)
    return components


def create_training_components(config: Config, has_baseline: bool) -> TrainingComponents:
    """Return the components of `config` up to the Evaluator.

    If `has_baseline` is true, the Evaluator compares the model with the served version.
    """
    data = create_data_components(config)
    trainers = [_create_trainer(config, data, index) for index in range(config.ensemble)]
    member_models = {
        f"member{number}": trainer.outputs["model"] for number, trainer in enumerate(trainers, 1)
    }
    exporter = Exporter(
        settings=ExporterSettings(pairs=config.pair, search=config.search).model_dump_json(),
        code=_fingerprint_component("exporter"),
        **member_models,
    )
    evaluator = Evaluator(
        model=exporter.outputs["model"],
        examples=data.corpus_gen.outputs["examples"],
        start=data.vocabulary.outputs["start"],
        base=config.base_path,
        has_baseline=int(has_baseline),
        settings=config.gate.model_dump_json(),
        code=_fingerprint_component("evaluator"),
    )
    return TrainingComponents(data=data, trainers=trainers, exporter=exporter, evaluator=evaluator)


def create_data_components(config: Config) -> DataComponents:
    """Return the components of `config` up to the Tokenizer."""
    corpus_gen = CorpusGen(
        settings=config.corpora.model_dump_json(),
        base_path=config.base_path,
        code=_fingerprint_component("corpus_gen"),
    )
    statistics_gen = StatisticsGen(examples=corpus_gen.outputs["sample"])
    example_validator = ExampleValidator(
        statistics=statistics_gen.outputs["statistics"], schema=corpus_gen.outputs["schema"]
    )
    vocabulary = Vocabulary(
        examples=corpus_gen.outputs["examples"],
        anomalies=example_validator.outputs["anomalies"],
        settings=_create_vocabulary_settings(config).model_dump_json(),
        code=_fingerprint_component("vocabulary"),
    )
    tokenizer = Tokenizer(
        examples=corpus_gen.outputs["examples"],
        vocabulary=vocabulary.outputs["vocabulary"],
        reverse_source=int(config.model.reverse_source),
        code=_fingerprint_component("tokenizer"),
    )
    return DataComponents(
        corpus_gen=corpus_gen,
        statistics_gen=statistics_gen,
        example_validator=example_validator,
        vocabulary=vocabulary,
        tokenizer=tokenizer,
    )


def _create_vocabulary_settings(config: Config) -> VocabularyComponentSettings:
    continue_from = None
    training_fingerprint = ""
    if config.continue_training:
        continue_from = config.base_path
        training_fingerprint = compute_fingerprint(
            config.model.model_dump(), config.training.model_dump(), _fingerprint_trainer()
        )
    return VocabularyComponentSettings(
        vocabulary=config.vocabulary,
        languages=config.target_languages,
        continue_from=continue_from,
        training_fingerprint=training_fingerprint,
    )


def _create_trainer(config: Config, data: DataComponents, member_index: int) -> Trainer:
    member_seed = config.training.seed + member_index
    trainer = Trainer(
        examples=data.tokenizer.outputs["ids"],
        base_model=data.vocabulary.outputs["start"],
        run_fn="backwords.components.trainer.run_fn",
        eval_args=trainer_pb2.EvalArgs(splits=["valid"]),
        custom_config={
            "workdir": config.workdir,
            "checkpoints": config.checkpoint_root,
            "member": member_index,
            "model": config.model.model_dump(),
            "training": config.training.model_dump() | {"seed": member_seed},
            "code": _fingerprint_trainer(),
        },
    )
    return trainer.with_id(f"Trainer{member_index + 1}" if member_index else "Trainer")


def _create_pusher(
    config: Config, training: TrainingComponents, serving_check: BaseComponent
) -> Pusher:
    pusher = Pusher(
        model=training.exporter.outputs["model"],
        model_blessing=training.evaluator.outputs["blessing"],
        infra_blessing=serving_check.outputs["blessing"],
        push_destination=pusher_pb2.PushDestination(
            filesystem={"base_directory": config.base_path}
        ),
        custom_config={"code": _fingerprint_component("pusher")},
        custom_executor_spec=ExecutorClassSpec(AtomicPusherExecutor),
    )
    # The stock Pusher takes no driver argument, and does not declare the property that it sets.
    pusher.driver_class = PusherDriver
    pusher.exec_properties["observed"] = ""
    return pusher


def _fingerprint_component(module_name: str) -> str:
    return compute_code_fingerprint(f"backwords.components.{module_name}")


def _fingerprint_trainer() -> str:
    # `run_fn` starts the second module as a process, so the import graph does not connect them.
    return compute_code_fingerprint(
        "backwords.components.trainer", "backwords.components.training.__main__"
    )

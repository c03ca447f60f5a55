"""The gate from corpus files to a push, without TFX's runner and without training."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import apache_beam as beam
import pytest
import sacrebleu

from backwords.components.evaluation import gate
from backwords.components.evaluation.approval import (
    PendingApproval,
    find_pending_approval,
    get_current_version,
    hold_for_approval,
    promote_candidate,
)
from backwords.components.evaluation.records import (
    HASHES_FILE,
    RECORD_FILE,
    find_stale_records,
    get_record_directory,
    load_baseline_record,
)
from backwords.components.evaluation.sets import load_evaluation_data
from backwords.components.ingestion import beam_pipeline
from backwords.components.ingestion.holdout import derive_constraints
from backwords.components.ingestion.manifest import read_split
from backwords.components.ingestion.stages import IngestionJob
from backwords.components.settings import Corpora, GateSettings
from backwords.serving.repository.metadata import METADATA_FILE, ModelMetadata
from backwords.serving.repository.publishing import publish_version
from backwords.serving.repository.versions import get_latest_version_path, list_versions
from backwords.serving.settings import LineStatus
from backwords.serving.translator import Translation
from backwords.trainer.text.constants import TranslationFlag
from backwords.trainer.utils.errors import InputError


def make_source(number):
    return f"This is sentence {number}."


def make_target(source):
    return source.replace("This is sentence", "Voici donc la phrase")


def read_sources(examples, split):
    return set(read_split(examples, split)["en-fr"].sources)


class Workspace:
    """A work directory whose models are copies of one SavedModel under different identities."""

    def __init__(self, directory, saved_model_directory):
        self.directory = directory
        self.saved_model_directory = saved_model_directory
        self.base_path = str(directory / "serving/en-fr")
        self.run_count = 0

    def write_corpus(self, numbers):
        path = self.directory / f"corpus-{numbers.start}-{numbers.stop}.tsv"
        sources = map(make_source, numbers)
        rows = [f"{source}\t{make_target(source)}\n" for source in sources]
        path.write_text("en\tfr\n" + "".join(rows))
        return str(path)

    def ingest_corpora(self, *train, regression=(), **splits):
        data = {split: self.write_corpus(numbers) for split, numbers in splits.items()}
        corpora = Corpora(
            pairs=["en-fr"],
            data=data | {"train": list(map(self.write_corpus, train))},
            regression_sets=list(map(self.write_corpus, regression)),
        )
        self.run_count += 1
        examples = str(self.directory / f"examples-{self.run_count}")
        constraints = derive_constraints(
            load_baseline_record(self.base_path), self.base_path, corpora.data
        )
        job = IngestionJob(
            corpora=corpora,
            examples_directory=examples,
            sample_directory=f"{examples}-sample",
            constraints=constraints,
        )
        with beam.Pipeline(argv=["--runner=FnApiRunner"]) as pipeline:
            beam_pipeline.ingest_corpora(pipeline, job)
        return examples

    def load_data(self, examples, parent=""):
        return load_evaluation_data(
            examples, base_path=self.base_path, parent_identity=parent, has_baseline=True
        )

    def copy_model(self, identity):
        model = self.directory / identity
        shutil.copytree(self.saved_model_directory, model, dirs_exist_ok=True)
        metadata = json.loads((model / METADATA_FILE).read_text())
        (model / METADATA_FILE).write_text(json.dumps(metadata | {"identity": identity}))
        return str(model)

    def push_model(self, identity, examples=None, parent=""):
        if examples:
            directory = get_record_directory(self.base_path, identity)
            self.load_data(examples, parent).save_record(directory, identity)
        publish_version(self.copy_model(identity), self.base_path, {})

    def hold_candidate(self, identity):
        approval = PendingApproval(
            identity=identity,
            baseline=get_current_version(self.base_path),
            evaluator_key="",
            pusher_key="",
        )
        hold_for_approval(self.copy_model(identity), self.base_path, approval)


class LookupTranslator:
    """Translates the sentences with the given numbers correctly, and flags the others."""

    def __init__(self, directory, numbers):
        self.metadata = ModelMetadata.read(directory)
        self.known_sources = set(map(make_source, numbers))

    def translations(self, sources, beam, language):
        omitted = Translation("Rien", -1.0, LineStatus.OK, flags=TranslationFlag.OMISSION)
        return [
            Translation(make_target(source), -1.0, LineStatus.OK)
            if source in self.known_sources
            else omitted
            for source in sources
        ]

    def score(self, sources, references, language):
        return [SimpleNamespace(status=LineStatus.OK, log_prob=-1.0, length=1) for _ in sources]


@pytest.fixture
def workspace(tmp_path, saved_model_directory):
    return Workspace(tmp_path, saved_model_directory)


@pytest.fixture
def run_gate(workspace, monkeypatch):
    """Runs the gate on models that translate the sentence numbers `candidate` and `baseline`."""

    def evaluate_models(examples, candidate, baseline, parent="", **settings):
        model = workspace.copy_model("candidate")
        monkeypatch.setattr(
            gate.Translator,
            "load",
            lambda path: LookupTranslator(path, candidate if path == model else baseline),
        )
        return gate.evaluate_candidate(
            model_directory=model,
            baseline_directory=get_latest_version_path(workspace.base_path),
            data=workspace.load_data(examples, parent),
            settings=GateSettings(**settings),
        )

    return evaluate_models


def test_rolling_window_never_holds_out_a_source_that_was_trained_on(workspace):
    trained_sources = set()
    validation_sources = set()
    parent = ""
    # The last window returns to sources that only the first model trained on.
    for index, start in enumerate((0, 2500, 0)):
        examples = workspace.ingest_corpora(range(start, start + 25_000))
        valid = read_sources(examples, "valid")
        trained_sources |= read_sources(examples, "train")
        validation_sources |= valid
        assert len(valid) == 1000
        assert not validation_sources & trained_sources
        assert not read_sources(examples, "test") & trained_sources
        workspace.push_model(f"model{index}", examples, parent)
        parent = f"model{index}"


def test_ingestion_is_unchanged_by_record_of_resulting_model(workspace):
    for index, corpora in enumerate([[range(3000)], [range(300, 3300), range(9000, 9600)]]):
        first_examples = workspace.ingest_corpora(*corpora)
        workspace.push_model(f"model{index}", first_examples)
        second_examples = workspace.ingest_corpora(*corpora)
        for split in ("train", "valid", "test"):
            assert read_split(second_examples, split) == read_split(first_examples, split)


def test_small_corpus_among_large_corpora_is_scored_separately(workspace, run_gate):
    small_numbers = range(30_000, 30_700)
    examples = workspace.ingest_corpora(range(30_000), small_numbers)
    evaluation = run_gate(examples, candidate=range(30_350), baseline=[])
    large_result, small_result = evaluation.set_results
    assert large_result.bleu == pytest.approx(100)
    sources = sorted(read_sources(examples, "valid") & set(map(make_source, small_numbers)))
    assert small_result.sentence_count == len(sources) == 100
    translations = [
        make_target(source) if source < make_source(30_350) else "Rien" for source in sources
    ]
    expected = sacrebleu.corpus_bleu(translations, [list(map(make_target, sources))])
    assert small_result.bleu == pytest.approx(expected.score)


def test_baseline_validation_set_is_decisive_unless_data_valid_is_set(workspace, run_gate):
    old_numbers = range(3000)
    new_numbers = range(3000, 6000)
    workspace.push_model("first", workspace.ingest_corpora(old_numbers))
    (reason,) = run_gate(
        workspace.ingest_corpora(new_numbers), candidate=new_numbers, baseline=old_numbers
    ).rejection_reasons
    assert reason.startswith(
        "en-fr: BLEU 0.00 on the served version's validation set is below the served version's "
        "100.00"
    )

    evaluation = run_gate(
        workspace.ingest_corpora(new_numbers, valid=range(5800, 6000)),
        candidate=new_numbers,
        baseline=old_numbers,
    )
    (result,) = evaluation.set_results
    assert evaluation.blessed
    assert (result.bleu, result.baseline_bleu) == pytest.approx((0, 100))


def test_configured_sets_exclude_baseline_training_sentences(workspace, run_gate):
    workspace.push_model("first", workspace.ingest_corpora(range(1000), valid=range(5000, 5100)))
    examples = workspace.ingest_corpora(
        range(3000), valid=range(950, 1150), regression=[range(990, 1300)]
    )
    assert not read_sources(examples, "train") & set(map(make_source, range(950, 1300)))
    evaluation = run_gate(examples, candidate=range(1200), baseline=range(1300))
    valid = evaluation.results["en-fr"]["valid"]
    assert len(valid.sources) >= 150
    assert not set(valid.sources) & read_sources(workspace.directory / "examples-1", "train")
    assert f"{200 - len(valid.sources)} validation sentences were excluded" in evaluation.notes[0]
    (reason,) = evaluation.rejection_reasons
    assert "on the regression set" in reason


def test_faults_of_both_models_are_counted_on_each_set(workspace, run_gate, tmp_path):
    workspace.push_model("first")
    examples = workspace.ingest_corpora(
        range(1000, 1100), valid=range(100), test=range(100, 110), regression=[range(200, 230)]
    )
    run_gate(examples, candidate=range(3, 225), baseline=range(20, 210)).save(str(tmp_path))
    evaluation = gate.Evaluation.load(str(tmp_path))
    valid = evaluation.results["en-fr"]["valid"]
    (regression,) = evaluation.set_results
    for counts, expected in [
        (valid.scores.fault_counts, 3),
        (valid.baseline_scores.fault_counts, 20),
        (regression.fault_counts, 5),
        (regression.baseline_fault_counts, 20),
    ]:
        assert counts.flags == {"omission": expected, "repetition": 0, "untranslated": 0}
        assert counts.violations["numbers"] == sum(counts.violations.values()) == expected
    omitted_sources = set(map(make_source, range(20)))
    assert valid.baseline_translations == [
        "Rien" if source in omitted_sources else make_target(source) for source in valid.sources
    ]


def test_sets_within_baseline_training_data_cause_rejection(workspace, run_gate):
    workspace.push_model(
        "first",
        workspace.ingest_corpora(range(1000), valid=range(5000, 5100), test=range(5000, 5100)),
    )
    examples = workspace.ingest_corpora(range(3000), valid=range(200), regression=[range(200, 400)])
    regression_reason, validation_reason = run_gate(
        examples, candidate=range(3000), baseline=[]
    ).rejection_reasons
    assert "trained on 200 of its 200 sentences" in regression_reason
    assert "0 validation sentences" in validation_reason
    with pytest.raises(InputError, match=r"did not train on.*Set data.valid"):
        workspace.ingest_corpora(range(1000))


def test_min_sentences_applies_only_when_there_is_a_baseline(workspace, run_gate):
    all_numbers = range(1000)
    examples = workspace.ingest_corpora(range(217))
    assert run_gate(examples, candidate=all_numbers, baseline=[]).blessed
    workspace.push_model("first", examples)
    examples = workspace.ingest_corpora(range(217, 434))
    (reason,) = run_gate(examples, candidate=all_numbers, baseline=[]).rejection_reasons
    assert "gate.min_sentences is 100" in reason
    assert run_gate(examples, candidate=all_numbers, baseline=[], min_sentences=20).blessed


def test_baseline_without_record_requires_data_valid_or_approval(workspace, run_gate):
    workspace.push_model("copied-by-hand")
    numbers = range(3000)
    examples = workspace.ingest_corpora(numbers)
    (reason,) = run_gate(examples, candidate=numbers, baseline=[]).rejection_reasons
    assert "validation set is unknown" in reason
    assert run_gate(examples, candidate=numbers, baseline=[], require_approval=True).blessed
    evaluation = run_gate(
        workspace.ingest_corpora(numbers, valid=range(100)), candidate=numbers, baseline=[]
    )
    assert evaluation.blessed
    assert "has no gate record" in evaluation.notes[0]


def test_disabled_gate_rejects_model_continued_from_withdrawn_model(workspace, run_gate):
    numbers = range(3000)
    examples = workspace.ingest_corpora(numbers)
    workspace.push_model("first", examples)
    publish_version(
        f"{workspace.base_path}/1", workspace.base_path, {"copy_of": 1, "withdrawn": ["second"]}
    )
    assert run_gate(examples, candidate=numbers, baseline=numbers, parent="first").blessed
    evaluation = run_gate(
        examples, candidate=numbers, baseline=numbers, parent="second", enabled=False
    )
    assert not evaluation.blessed
    assert "continued from model second" in evaluation.rejection_reasons[0]


def test_record_is_stale_only_when_no_version_or_approval_uses_it(workspace):
    examples = workspace.ingest_corpora(range(500))
    for identity in ("first", "second", "first"):
        workspace.push_model(
            identity, examples if len(list_versions(workspace.base_path)) < 2 else None
        )
    workspace.load_data(examples).save_record(
        get_record_directory(workspace.base_path, "held"), "held"
    )
    workspace.hold_candidate("held")
    users_directory = Path(get_record_directory(workspace.base_path, "notes"))
    users_directory.mkdir()
    for name in (RECORD_FILE, HASHES_FILE):
        (users_directory / name).write_text("{}")
    assert find_stale_records(workspace.base_path) == []

    for version in (1, 2):
        shutil.rmtree(f"{workspace.base_path}/{version}")
    assert find_stale_records(workspace.base_path) == [
        get_record_directory(workspace.base_path, "second")
    ]
    assert load_baseline_record(workspace.base_path).identity == "first"


@pytest.mark.parametrize("name", [RECORD_FILE, HASHES_FILE])
def test_truncated_record_is_reported_by_file_name(workspace, name):
    workspace.push_model("first", workspace.ingest_corpora(range(500)))
    path = Path(get_record_directory(workspace.base_path, "first"), name)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match=f"{name} is missing, truncated"):
        load_baseline_record(workspace.base_path)


def test_promote_pushes_the_latest_candidate_once(workspace):
    workspace.hold_candidate("first")
    workspace.hold_candidate("second")
    shutil.rmtree(workspace.directory / "second")
    assert promote_candidate(workspace.base_path) == ("second", 1)
    assert ModelMetadata.read(get_latest_version_path(workspace.base_path)).identity == "second"
    assert find_pending_approval(workspace.base_path) is None
    with pytest.raises(InputError, match="No candidate"):
        promote_candidate(workspace.base_path)


def test_promote_fails_after_current_version_changed(workspace):
    workspace.push_model("first")
    workspace.hold_candidate("candidate")
    workspace.push_model("second")
    with pytest.raises(InputError, match=r"was version 1 \(first\), and is now version 2"):
        promote_candidate(workspace.base_path)
    assert list_versions(workspace.base_path) == [1, 2]


def test_evaluation_file_keeps_its_stored_keys(tmp_path):
    stored = {"results": {}, "objections": ["too low"], "blessed": False, "rival": "/models/3"}
    path = tmp_path / "evaluation.json"
    path.write_text(json.dumps(stored))
    evaluation = gate.Evaluation.load(str(tmp_path))
    assert evaluation.rejection_reasons == ["too low"]
    assert evaluation.baseline_directory == "/models/3"
    evaluation.save(str(tmp_path))
    assert json.loads(path.read_text()).items() >= stored.items()

import re
import traceback
from importlib.resources import files

import pytest
from pydantic import ValidationError

from backwords.pipeline.config.loader import load_config, parse_assignments
from backwords.pipeline.config.schema import Config
from backwords.trainer.utils.errors import InputError

VALID_CONFIG = "pair: en-fr\ndata:\n  train: données/train\ntraining:\n  learning_rate: 0.001\n"


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(content, **overrides):
        path = tmp_path / "backwords.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path, overrides)

    return write_and_load


def test_overrides_take_precedence_over_file_and_file_over_preset(load_text):
    flags = parse_assignments(["model.layers=3", "training.patience=null"])
    config = load_text(
        "preset: paper\nmodel: {layers: 2, units: 8}\ntraining: {patience: 1}", **flags
    )
    assert (config.model.layers, config.model.units, config.model.start) == (3, 8, "uniform")
    assert config.training.patience is None


def test_relative_path_is_resolved_against_file_or_current_directory(
    load_text, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path.parent)
    config = load_text(VALID_CONFIG, **{"data.valid": "val", "data.test": "gs://bucket/test"})
    assert (config.data.train, config.workdir) == (
        [f"{tmp_path}/données/train"],
        f"{tmp_path}/work",
    )
    assert (config.data.valid, config.data.test) == (f"{tmp_path.parent}/val", "gs://bucket/test")


def test_named_corpus_provides_default_validation_and_test_sets(load_text):
    data = load_text("data: {train: wmt14, test: multi30k:test}").data
    assert (data.train, data.valid, data.test) == (["wmt14"], "wmt14:valid", "multi30k:test")


@pytest.mark.parametrize(
    "content",
    [
        VALID_CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_CONFIG.encode("utf-16"),
        "# Attention\u00a0: lent\n" + VALID_CONFIG,
        "---\n" + VALID_CONFIG.replace("0.001", "1e-3").rstrip(),
        VALID_CONFIG.replace("training:\n  ", "training.") + "model:\n  # layers: 2\n\n",
    ],
)
def test_config_is_independent_of_encoding_and_layout(load_text, content):
    assert load_text(content) == load_text(VALID_CONFIG)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model: {layer: 2}", "no setting `model.layer`. The nearest is `model.layers`"),
        ("epochs: 2", "The nearest is `training.epochs`"),
        ("model: {cell: gru}", "`model.cell` cannot be 'gru'.*'lstm' or 'rnn'"),
        ("training: {epochs: -1}", "`training.epochs` cannot be -1"),
        ("training:\n  dropout: 0,2", "`training.dropout` cannot be '0,2'"),
        ("pair: english", "`pair` cannot be"),
        ("preset: tiny", "small, attention, large, paper"),
        ("model: {layers: 1}\nmodel: {units: 2}", "line 2.*`model` is set twice"),
        ("model:\n\tlayers: 1", r"line 2.*found character '\\t' that cannot start"),
        ("model: 4", "is a section"),
        ("data: {encoding: klingon}", "`data.encoding` cannot be"),
        ("data: {encoding: hex}", "`data.encoding` cannot be"),
        ("pair: en-fr\nworkdir:\u00a0work", "line 2.*no-break"),
        ("model:\n\u00a0\u00a0layers: 2", "line 2.*no-break"),
        ("data:\n  train:\n    -\u00a0corpus", "line 3.*no-break"),
        ("workdir:\nname: a", "`workdir` has no value"),
        ("workdir: 2024-13-01", "needs quotes"),
        ("model.layers: 1\nmodel: {layers: 2}", "`model.layers` is set twice"),
        ("name: é".encode("latin-1"), "not UTF-8"),
        ("format: 2\nnovelty: 1", "backwords.yaml is in format 2"),
    ],
)
def test_invalid_config_is_rejected_with_its_cause(load_text, content, message):
    with pytest.raises(InputError, match=message):
        load_text(content)


def test_every_commented_line_of_template_is_valid(load_text):
    template = (files("backwords.pipeline") / "templates/backwords.yaml").read_text()
    uncommented = re.sub(r"^( *)# (?=[a-z])", r"\1", template, flags=re.MULTILINE)
    config = load_text(uncommented)
    assert (config.engine, config.keep, config.kubeflow.gpus) == ("airflow", 5, 1)


def format_error(error):
    """Return the messages of `error` and its causes, without the source lines of this file."""
    chunks = traceback.format_exception(error)
    return "".join(chunk for chunk in chunks if not chunk.startswith("  File "))


@pytest.mark.parametrize(
    "content",
    [
        "metadata:\n  url: postgres://tfx:hunter2@db/runs",
        "metadata:\n  url: mysql://tfx:hunter2/runs",
        "metadata:\n  url: mysql://tfx:hunter2#x@db/runs",
        "metadata:\n  url: mysql://tfx:1?hunter2@db/runs",
        "metadata:\n  url: mysql://tfx:[hunter2]@db/runs",
        "metadata:\n  url: mysql://tfx:a/hunter2@db/runs",
        "metadata:\n  url: [mysql://tfx:hunter2@db/runs]",
        "metadata:\n  url: 'mysql://tfx:hunter2@db/runs",
        "metadata:\n  url: mysql://tfx:a: hunter2@db/runs",
        "metadata:\n  url: !!int mysql://tfx:hunter2@db/runs",
        "metadata:\n  uri: mysql://tfx:hunter2@db/runs",
        "metadata:\n  password: hunter2",
        "metadata:\n  password: *hunter2",
        "metadata:\n  password: !hunter2",
        "metadata:\n  password: !it's'hunter2",
        "metadata: mysql://tfx:hunter2@db/runs",
        "metadata: {url:mysql://tfx:hunter2@db/runs}",
        "metadata: {url: mysql://tfx:a,hunter2@db/runs}",
        "metadata: {password=hunter2, password=hunter2}",
        "name: mysql://tfx:hunter2@db/runs",
        "preset: mysql://tfx:hunter2@db/runs",
    ],
)
def test_config_errors_omit_password(load_text, content):
    with pytest.raises(InputError) as raised:
        load_text(content)
    assert "hunter2" not in format_error(raised.value)


@pytest.mark.parametrize(
    "assignment",
    [
        "mysql://tfx:hunter2@db/runs",
        "metadata.url:mysql://tfx:hunter2=@db/runs",
        "metadata.url=mysql://tfx:hunter2@db",
        "metadata.url='mysql://tfx:hunter2@db/runs",
        "metadata.password=[hunter2",
        "metadata.password hunter2",
    ],
)
def test_assignment_errors_omit_password(assignment):
    with pytest.raises(InputError) as raised:
        load_config(None, parse_assignments([assignment]))
    assert "hunter2" not in format_error(raised.value)


def test_config_repr_and_validation_error_omit_password(load_text):
    config = load_text("metadata:\n  url: mysql://tfx:hunter2@db/runs")
    assert "hunter2" not in f"{config} {config!r}"
    with pytest.raises(ValidationError) as raised:
        Config(metadata={"url": "pg://a:hunter2@b"})
    assert "hunter2" not in str(raised.value)

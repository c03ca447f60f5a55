import csv
import json
from collections import Counter
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pytest

from backwords.components.ingestion import beam_pipeline, stages
from backwords.components.ingestion.examples import (
    CLEANING_SUMMARY_FILE,
    EXAMPLE_SPLITS,
    list_split_files,
    read_examples,
)
from backwords.components.ingestion.filters import DISABLING_SETTINGS
from backwords.components.settings import Corpora
from backwords.components.tokenizer import tokenize_examples
from backwords.components.vocabulary import (
    VocabularyComponentSettings,
    build_vocabulary,
)
from backwords.pipeline.config.schema import Config
from backwords.trainer.data.shards import load_index, load_shard
from backwords.trainer.tokenizers.vocabulary import Vocabulary
from backwords.trainer.utils.errors import InputError

EMBEDDED_RUNNER_OPTIONS = ["--runner=FnApiRunner"]
VOCABULARY_SETTINGS = VocabularyComponentSettings(
    vocabulary={}, languages=["fr"], continue_from=None
)


class IngestionResult(NamedTuple):
    pairs_by_split: dict
    statistics: dict
    examples_directory: str


def make_numbered_pairs(pair_count):
    return [(f"Sentence {number}.", f"Phrase {number} !") for number in range(pair_count)]


def swap_sides(pairs):
    return [(target, source) for source, target in pairs]


def read_split_pairs(examples_directory, split):
    pairs = []
    for path in list_split_files(examples_directory, split):
        examples = read_examples(path)
        for source, target in zip(examples.source.numpy(), examples.target.numpy(), strict=True):
            pairs.append((source.decode(), target.decode()))
    return pairs


@pytest.fixture
def ingest(tmp_path_factory):
    def run_ingestion(
        options=EMBEDDED_RUNNER_OPTIONS, slice_bytes=beam_pipeline.SLICE_BYTES, data=None, **splits
    ):
        directory = tmp_path_factory.mktemp("ingest")
        for split, pairs in splits.items():
            for language, lines in zip(("en", "fr"), zip(*pairs, strict=True), strict=True):
                (directory / f"{split}.{language}").write_text("\n".join(lines) + "\n")
        paths = {split: str(directory / split) for split in EXAMPLE_SPLITS if split in splits}
        paths["train"] += "*"
        corpora = Corpora(pairs=["en-fr"], data=paths | (data or {}))
        job = stages.IngestionJob(corpora, str(directory / "examples"), str(directory / "sample"))
        with beam.Pipeline(argv=options) as pipeline:
            beam_pipeline.ingest_corpora(pipeline, job, slice_bytes)
        pairs_by_split = {
            split: read_split_pairs(job.examples_directory, split) for split in EXAMPLE_SPLITS
        }
        statistics = json.loads((directory / "examples" / CLEANING_SUMMARY_FILE).read_text())[
            "en-fr"
        ]
        return IngestionResult(pairs_by_split, statistics, job.examples_directory)

    return run_ingestion


def build_shards(examples, options):
    ids_directory = f"{examples}-ids"
    with beam.Pipeline(argv=options) as pipeline:
        build_vocabulary(
            pipeline,
            examples_directory=examples,
            settings=VOCABULARY_SETTINGS,
            output_directory=ids_directory,
        )
    with beam.Pipeline(argv=options) as pipeline:
        tokenize_examples(
            pipeline,
            examples_directory=examples,
            output_directory=ids_directory,
            reverse_source=True,
        )
    split_directory = f"{ids_directory}/Split-train"
    return Vocabulary.load(ids_directory), load_index(split_directory), split_directory


def test_filters_drop_and_count_exactly_the_invalid_pairs(ingest):
    clean_pairs = make_numbered_pairs(20)
    valid = [("Seen.", "Vu."), ("OK", "OK")]
    test = [("Été", "Summer")]
    invalid_pairs = [
        ("", "Rien."),
        ("Paris is a city.", "Paris is a city."),
        ("Yes.", "Oui, " * 20),
        ("word " * 101, "mot " * 101),
        ("-" * 301, "+" * 301),
        ("Sentence\u00a0 3.", "Phrase 3 !"),
        ("Seen.", "Aperçu."),
        ("E\u0301te\u0301", "Other"),
        ("=1+2+3+4+5", "=1+2+3+4+5+6"),
        ("Room 12.", "Salle 47."),
        (
            "I would like to thank the rapporteur.",
            "Ich möchte dem Berichterstatter herzlich danken.",
        ),
    ]
    pairs_by_split, statistics, examples = ingest(
        train=clean_pairs[:9] + invalid_pairs + clean_pairs[9:], valid=valid, test=test
    )
    assert (sorted(pairs_by_split["train"]), pairs_by_split["valid"], pairs_by_split["test"]) == (
        sorted(clean_pairs),
        valid,
        test,
    )
    assert (statistics["read"], statistics["kept"]) == (31, 20)
    assert statistics["dropped"] == {
        "blank": 1,
        "copied": 1,
        "unequal in length": 1,
        "too long": 2,
        "duplicate": 1,
        "leaked": 2,
        "non-text": 1,
        "number mismatch": 1,
        "wrong language": 1,
    }
    with open(f"{examples}/dropped.tsv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, dialect="excel-tab"))
    assert Counter(row["reason"] for row in rows) == statistics["dropped"]
    assert ["non-text", "en-fr", "'=1+2+3+4+5", "'=1+2+3+4+5+6"] in [
        list(row.values()) for row in rows
    ]

    disabled = dict(setting[len("data.") :].split("=") for setting in DISABLING_SETTINGS.values())
    data = {key: json.loads(value) for key, value in disabled.items()}
    result = ingest(train=clean_pairs + invalid_pairs, valid=valid, test=test, data=data)
    assert result.statistics["dropped"] == {"blank": 1}


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (
            {"train": [(en, en) for en, _ in make_numbered_pairs(500)]},
            "only 0 of the 500.*500 copied .off with data.drop_copied=false",
        ),
        ({"train": make_numbered_pairs(500), "valid": make_numbered_pairs(400)}, "400 leaked"),
        ({"train": [("", "")]}, "contains no en-fr sentence pairs"),
        ({"train": make_numbered_pairs(2)}, "too small to hold out"),
        (
            {"train": make_numbered_pairs(9), "valid": make_numbered_pairs(100_001)},
            "over 100,000 pairs",
        ),
    ],
)
def test_unusable_corpus_is_rejected_with_reason(ingest, splits, message):
    with pytest.raises(InputError, match=message):
        ingest(**splits)


def test_swap_filter_is_independent_of_slicing(ingest, phrases):
    # Most of the sample is swapped, so only the validation set shows the correct direction.
    splits = {"train": swap_sides(phrases[:1100]) + phrases[1100:2900], "valid": phrases[2900:]}
    splits["test"] = splits["valid"]
    pairs_by_split, statistics, _ = ingest(**splits)
    assert set(phrases[1100:2900]) <= set(pairs_by_split["train"])
    assert set(statistics["dropped"]) <= {"swapped", "wrong language"}
    assert sum(statistics["dropped"].values()) == 2900 - len(pairs_by_split["train"])
    assert statistics["dropped"]["swapped"] > 1050
    assert ingest(slice_bytes=9000, **splits).pairs_by_split == pairs_by_split
    assert ingest(data={"drop_swapped": False}, **splits).statistics["kept"] == 2900


@pytest.mark.parametrize(
    ("splits", "swapped_split", "message"),
    [
        (("train", "valid"), "train", r"train\.en and .*train\.fr, compared with .*valid\."),
        (("train", "valid"), "valid", r"train\.en and .*train\.fr, compared with .*valid\."),
        (("train", "test"), "test", r"train\.fr, compared with .*test\."),
        (("train", "valid", "test"), "test", r"pairs in \S*test, compared with .*valid\."),
        (("train", "train2"), "train2", r"train2?\.fr, compared with the first en-fr pairs"),
    ],
)
def test_swapped_file_error_names_reference_corpus(ingest, phrases, splits, swapped_split, message):
    corpora = {split: phrases[index::10] for index, split in enumerate(splits)}
    with pytest.raises(InputError, match=f"Source and target are swapped in .*{message}"):
        ingest(**corpora | {swapped_split: swap_sides(corpora[swapped_split])})


def test_sorted_corpus_is_shuffled_across_runs_and_shards(ingest, monkeypatch):
    expected, _, _ = ingest(train=make_numbered_pairs(3000))
    monkeypatch.setattr(stages, "PAIRS_PER_SHARD", 300)
    actual, _, examples = ingest(train=make_numbered_pairs(3000), slice_bytes=4000)
    assert len(list_split_files(examples, "train")) == 10
    assert actual == expected
    order = [int(source[9:-1]) for source, _ in actual["train"]]
    assert abs(np.corrcoef(order, range(len(order)))[0, 1]) < 0.1


def test_held_out_sources_stay_out_of_training_as_corpus_grows(ingest):
    def ingest_sources(source_count):
        corpus = make_numbered_pairs(source_count)
        corpus += [(source, "Autre " + target) for source, target in corpus]
        pairs_by_split = ingest(train=corpus).pairs_by_split
        return {split: {source for source, _ in pairs} for split, pairs in pairs_by_split.items()}

    small_splits = ingest_sources(2000)
    large_splits = ingest_sources(25_000)
    assert 70 < len(small_splits["valid"]) < 130
    assert len(large_splits["valid"]) == len(large_splits["test"]) == 1000
    assert sum(map(len, large_splits.values())) == len(set.union(*large_splits.values())) == 25_000
    assert not (large_splits["valid"] | large_splits["test"]) & small_splits["train"]


def test_shards_encode_reversed_source_and_forward_target(ingest):
    pairs_by_split, _, examples = ingest(
        train=[("a b.", "x y"), ("b a.", "y x")], valid=[("v", "w")]
    )
    vocabulary, (entry,), directory = build_shards(examples, EMBEDDED_RUNNER_OPTIONS)
    shard = load_shard(directory, entry)
    expected_tokens = {
        "a b.": ("\x1f. b a </s>", "x y </s>"),
        "b a.": ("\x1f. a b </s>", "y x </s>"),
    }
    sources, targets = zip(
        *(expected_tokens[source] for source, _ in pairs_by_split["train"]), strict=True
    )
    assert " ".join(vocabulary.source[token_id] for token_id in shard.source) == " ".join(sources)
    assert " ".join(vocabulary.target[token_id] for token_id in shard.target) == " ".join(targets)
    assert {vocabulary.target[token_id] for token_id in shard.tag} == {"<2fr>"}


def test_dask_cluster_matches_single_process(ingest):
    distributed = pytest.importorskip("dask.distributed")

    def count_slices(dask_worker):
        read_slice = stages.read_slice
        dask_worker.slices = []

        def record_and_read_slice(corpus_slice):
            dask_worker.slices.append(corpus_slice)
            return read_slice(corpus_slice)

        stages.read_slice = record_and_read_slice

    corpus = make_numbered_pairs(35_000) + make_numbered_pairs(100)
    expected_pairs, expected_statistics, expected_examples = ingest(train=corpus)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        options = [
            "--runner=apache_beam.runners.dask.dask_runner.DaskRunner",
            f"--dask_client_address={cluster.scheduler_address}",
        ]
        options = Config(beam={"options": options}).beam_arguments
        with distributed.Client(cluster, set_as_default=False) as client:
            client.run(count_slices)
        actual_pairs, statistics, examples = ingest(options, 60_000, train=corpus)
        ids = build_shards(examples, options)
        with distributed.Client(cluster, set_as_default=False) as client:
            slice_counts = client.run(lambda dask_worker: len(dask_worker.slices)).values()
    assert min(slice_counts) > 0
    assert sum(slice_counts) == 10
    assert (actual_pairs, statistics) == (expected_pairs, expected_statistics)
    assert ids[:2] == build_shards(expected_examples, EMBEDDED_RUNNER_OPTIONS)[:2]

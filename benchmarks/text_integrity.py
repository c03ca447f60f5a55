"""Checks that trained models preserve format strings, numbers and sentences in real text."""

import re
import subprocess
import tarfile
from collections import Counter
from pathlib import Path

import polib
import sacrebleu
from more_itertools import chunked

from backwords.pipeline.runners.local import run_locally
from benchmarks.context import BenchmarkContext, run_in_subprocess
from benchmarks.decoding import NEWS_PATH, time_translation

# Whole projects, with C, Python and brace formats.
HELD_OUT_CATALOGS = ("grep", "sphinx_sphinx", "tar", "wget")
# A small model suffices, since the search enforces the format arguments.
CATALOG_MODEL_OVERRIDES = {
    "preset": "attention",
    "data.valid": None,
    "data.test": None,
    "vocabulary.subwords": 4000,
    "model.layers": 1,
    "model.units": 128,
    "training.epochs": 8,
    "training.batch_words": None,
    "training.learning_rate": 0.008,
    "training.dropout": 0.05,
    "training.layer_dropout": 0,
    "training.metric": "perplexity",
}
NO_BREAK_SPACE_PATTERN = re.compile("[\u00a0\u202f]")
BEAM_SIZE = 5
SENTENCES_PER_PARAGRAPH = 4


def measure_catalogs(context: BenchmarkContext, name: str) -> None:
    """Record under `name` the `msgfmt` errors in translations of catalogs that were held out."""
    directory = context.cache_directory / "catalogs"
    with tarfile.open(context.data_directory / "catalogs/fr.tar.xz") as archive:
        for member in archive:
            is_held_out = member.name.removesuffix(".fr.po") in HELD_OUT_CATALOGS
            archive.extract(member, directory / ("test" if is_held_out else "train"), filter="data")
    paths = {"data.train": str(directory / "train"), "workdir": str(directory / "work")}
    config = context.create_config("multi30k", CATALOG_MODEL_OVERRIDES | paths)
    run_in_subprocess(run_locally, config)

    catalog = _merge_catalogs(sorted((directory / "test").iterdir()))
    references = [entry.msgstr for entry in catalog]
    reference_error_count = _count_format_errors(catalog, directory / "reference.po")
    translations = _translate_lines(config.base_path, [entry.msgid for entry in catalog])
    for entry, translation in zip(catalog, translations, strict=True):
        entry.msgstr = translation
    metrics = {
        "strings": len(catalog),
        "format strings": sum(bool(entry.flags) for entry in catalog),
        "msgfmt errors": _count_format_errors(catalog, directory / "translated.po"),
        "msgfmt errors in references": reference_error_count,
        "strings with a no-break space": _count_no_break_spaces(translations),
        "references with a no-break space": _count_no_break_spaces(references),
        "BLEU": sacrebleu.corpus_bleu(translations, [references]).score,
    }
    for metric_name, value in metrics.items():
        context.record_metric(f"{name} {metric_name}", value)


def measure_paragraphs(context: BenchmarkContext, name: str) -> None:
    """Record under `name` the BLEU of newstest2014 as paragraphs and as single sentences."""
    model_path = context.get_trained_model("europarl")
    sentences = context.read_lines(NEWS_PATH, 3003)
    paragraphs = _join_paragraphs(sentences)
    references = _join_paragraphs(context.read_lines(NEWS_PATH.replace(".en.", ".fr."), 3003))
    translations_by_unit = {
        "sentences": _join_paragraphs(_translate_lines(model_path, sentences)),
        "paragraphs": _translate_lines(model_path, paragraphs),
    }
    for unit, translations in translations_by_unit.items():
        bleu = sacrebleu.corpus_bleu(translations, [references]).score
        context.record_metric(f"{name} as {unit} BLEU", bleu)
        lost_count = sum(map(_count_lost_digit_runs, paragraphs, translations))
        context.record_metric(f"{name} as {unit} lost digit runs", lost_count)


def _translate_lines(model_path: str, lines: list[str]) -> list[str]:
    return run_in_subprocess(time_translation, model_path, [lines], BEAM_SIZE).translations


def _merge_catalogs(paths: list[Path]) -> polib.POFile:
    """Return one catalog with the translated singular entries of all `paths`."""
    catalog = polib.POFile()
    catalog.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    for path in paths:
        for index, entry in enumerate(polib.pofile(str(path)).translated_entries()):
            if entry.msgid_plural:
                continue
            flags = [flag for flag in entry.flags if flag.endswith("-format")]
            # A catalog that was recovered from a .mo file has lost its flags.
            if not flags and "%" in entry.msgid:
                flags = ["c-format"]
            context = f"{path.name} {index}"
            catalog.append(
                polib.POEntry(msgctxt=context, msgid=entry.msgid, msgstr=entry.msgstr, flags=flags)
            )
    return catalog


def _count_format_errors(catalog: polib.POFile, path: Path) -> int:
    """Save `catalog` to `path`, and return the number of errors that `msgfmt` finds in it."""
    catalog.save(str(path))
    command = ["msgfmt", "--check-format", "--output-file", str(path.with_suffix(".mo")), str(path)]
    result = subprocess.run(command, capture_output=True, text=True)
    error_count = len(re.findall(rf"^{re.escape(str(path))}:\d+", result.stderr, re.MULTILINE))
    return max(error_count, int(result.returncode != 0))


def _count_no_break_spaces(lines: list[str]) -> int:
    return sum(NO_BREAK_SPACE_PATTERN.search(line) is not None for line in lines)


def _join_paragraphs(sentences: list[str]) -> list[str]:
    return [" ".join(group) for group in chunked(sentences, SENTENCES_PER_PARAGRAPH)]


def _count_lost_digit_runs(source: str, translation: str) -> int:
    source_runs = Counter(re.findall(r"\d+", source))
    return (source_runs - Counter(re.findall(r"\d+", translation))).total()

"""Measures how much known noise the filters drop, and how much clean text they keep."""

import lzma
import random
import re
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from backwords.components.corpora import read_corpus
from backwords.components.ingestion.corpus_cleaner import fit_corpus_cleaner
from backwords.components.ingestion.filters import FilterStatistics, normalize_lines
from backwords.components.ingestion.swap_detection import fit_swap_detector
from backwords.components.settings import Corpora, DataSettings, split_language_pair

if TYPE_CHECKING:
    from benchmarks.context import BenchmarkContext

Pair = tuple[str, str]
NTREX_LANGUAGES = ("ar", "de", "fr", "hi", "ja", "ru", "ta", "th", "tr", "zh")
NOISE_FRACTION = 0.2
CLEAN = "clean"
# The thresholds were tuned on part 0 of each corpus. Part 1 is reported.
REPORTED_PART = 1
EUROPARL_PART_PAIRS = 20_000


def measure_cleaning(context: "BenchmarkContext", name: str) -> None:
    """Record the filters' drop rates and retention rates in `context`, under `name`."""
    for kind, rate in measure_noise_drop_rates(context.data_directory).items():
        context.record_metric(f"{name}.dropped.{kind.replace(' ', '_')}", rate)
    for language in NTREX_LANGUAGES:
        rate = measure_ntrex_retention(context.data_directory, language)
        context.record_metric(f"{name}.kept.ntrex_{language}", rate)
    rate = measure_catalog_retention(context.data_directory)
    context.record_metric(f"{name}.kept.catalogs", rate)


def apply_filters(path: Path, language_pair: str) -> tuple[list[str], FilterStatistics]:
    """Return the sources of the corpus `path` that pass the per-pair filters, and the counts."""
    corpora = Corpora(pairs=[language_pair], data=DataSettings(train=[str(path)]))
    classifier = fit_swap_detector(corpora, language_pair, evaluation_sets={}).classifier
    cleaner = fit_corpus_cleaner(
        corpora, language_pair=language_pair, path=str(path), classifier=classifier
    )
    statistics = FilterStatistics()
    sources = []
    for block in read_corpus(str(path), split_language_pair(language_pair)):
        pairs, _ = cleaner.clean_block(block, statistics)
        sources += pairs["source"].to_pylist()
    return sources, statistics


def measure_ntrex_retention(
    data_directory: Path, language: str, part: int = REPORTED_PART
) -> float:
    """Return the fraction kept of the half `part` of NTREX, from English to `language`."""
    sources = _read_lines(data_directory / "ntrex/news.en.xz")
    targets = _read_lines(data_directory / f"ntrex/news.{language}.xz")
    pairs = list(zip(sources, targets, strict=True))
    middle = len(pairs) // 2
    pairs = pairs[middle:] if part else pairs[:middle]
    return len(_list_kept_sources(pairs, language)) / len(pairs)


def measure_catalog_retention(data_directory: Path, part: int = REPORTED_PART) -> float:
    """Return the fraction kept of the pairs in every second gettext catalog, from index `part`."""
    with (
        tarfile.open(data_directory / "catalogs/fr.tar.xz") as archive,
        tempfile.TemporaryDirectory() as directory,
    ):
        archive.extractall(directory, archive.getmembers()[part::2], filter="data")
        _, statistics = apply_filters(Path(directory, "*.po"), "en-fr")
    return statistics.kept_count / statistics.read_count


def measure_noise_drop_rates(data_directory: Path, part: int = REPORTED_PART) -> dict[str, float]:
    """Return the fraction dropped of each kind of noise, and of CLEAN, in Europarl's `part`."""
    start = part * EUROPARL_PART_PAIRS
    sides = [
        _read_lines(data_directory / f"europarl/train.{language}.xz", start + EUROPARL_PART_PAIRS)
        for language in ("en", "fr")
    ]
    # Each source is unique, so that it identifies its pair among the kept ones.
    sources = normalize_lines(sides[0][start:]).to_pylist()
    pairs = [
        pair for pair in dict(zip(sources, sides[1][start:], strict=True)).items() if all(pair)
    ]
    rng = random.Random(part)
    generators = _create_noise_generators(data_directory, rng)
    kinds = [CLEAN] * len(pairs)
    noisy_count = int(NOISE_FRACTION * len(pairs) / len(generators))
    for kind, add_noise in generators.items():
        indices = [index for index, pair_kind in enumerate(kinds) if pair_kind == CLEAN]
        rng.shuffle(indices)
        noisy_pairs = ((index, pair) for index in indices if (pair := add_noise(*pairs[index])))
        for index, pair in islice(noisy_pairs, noisy_count):
            pairs[index] = pair
            kinds[index] = kind

    kept_sources = set(_list_kept_sources(pairs, "fr"))
    sources = normalize_lines([source for source, _ in pairs]).to_pylist()
    drop_counts = Counter(
        kind for kind, source in zip(kinds, sources, strict=True) if source not in kept_sources
    )
    return {kind: drop_counts[kind] / count for kind, count in sorted(Counter(kinds).items())}


def _create_noise_generators(
    data_directory: Path, rng: random.Random
) -> dict[str, Callable[[str, str], Pair | None]]:
    """Return functions that corrupt a pair, or return None if they cannot, by kind of noise."""
    foreign_lines = {
        language: _read_lines(data_directory / f"ntrex/news.{language}.xz")
        for language in ("de", "en", "fr", "ru", "tr")
    }

    def sample_line(languages: list[str], original: str) -> str:
        # Of a similar length, so that the length filter cannot take the credit.
        lines = rng.sample(foreign_lines[rng.choice(languages)], 30)
        return min(lines, key=lambda line: abs(len(line) - len(original)))

    def change_number(source: str, target: str) -> Pair | None:
        matches = [match for match in re.finditer(r"\d+", target) if match[0] in source]
        if not matches:
            return None
        match = rng.choice(matches)
        number = int(match[0]) + rng.randint(1, 99)
        return source, f"{target[: match.start()]}{number}{target[match.end() :]}"

    def generate_non_text(length: int) -> str:
        generate_item = rng.choice(
            [
                lambda: f"{rng.uniform(0, 999):.2f} |",
                lambda: "".join(rng.choices("#*=-_~>|•★/", k=5)),
                lambda: f'<td class="c{rng.randrange(9)}">{rng.randrange(999)}</td>',
                lambda: f"http://example.org/page/{rng.randrange(9999)}",
                lambda: f"{rng.getrandbits(32):08x}",
            ]
        )
        line = generate_item()
        while len(line) < length:
            line += f" {generate_item()}"
        return line

    return {
        "number mismatch": change_number,
        "wrong source language": lambda source, target: (
            sample_line(["de", "fr", "ru", "tr"], source),
            target,
        ),
        "wrong target language": lambda source, target: (
            source,
            sample_line(["de", "en", "ru", "tr"], target),
        ),
        "non-text": lambda source, target: (source, generate_non_text(len(target))),
        "untranslated": lambda source, _: (source, source),
    }


def _list_kept_sources(pairs: list[Pair], target_language: str) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        for language, lines in zip(("en", target_language), zip(*pairs, strict=True), strict=True):
            Path(directory, f"corpus.{language}").write_text("\n".join(lines) + "\n", "utf-8")
        sources, _ = apply_filters(Path(directory, "corpus"), f"en-{target_language}")
    return sources


def _read_lines(path: Path, line_count: int | None = None) -> list[str]:
    with lzma.open(path, "rt", encoding="utf-8", newline="\n") as file:
        return [line.rstrip("\r\n") for line in islice(file, line_count)]

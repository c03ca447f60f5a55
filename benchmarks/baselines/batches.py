"""The length-sorted batches on which a baseline's training is timed."""

import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.baselines.records import TokenizedCorpus

TokenPair = tuple[list[str], list[str]]
Batch = list[TokenPair]

BUCKET_SIZE = 262_144  # pairs sorted together, which is Eole's default
SEED = 1


def sample_batches(corpus: TokenizedCorpus, batch_size: int, batch_count: int) -> list[Batch]:
    """Return `batch_count` random batches of `batch_size` pairs from a sorted bucket of `corpus`.

    The sample is stratified by length, so that a few batches represent the corpus.
    """
    pairs = sorted(_sample_bucket(corpus), key=lambda pair: (len(pair[0]), len(pair[1])))
    available_count = len(pairs) // batch_size
    if not available_count:
        raise ValueError(
            f"{corpus.source_path} has {len(pairs)} usable pairs, fewer than {batch_size=}."
        )
    generator = random.Random(SEED)
    starts = []
    for stratum in range(batch_count):
        batch_index = int((stratum + generator.random()) * available_count / batch_count)
        starts.append(batch_index * batch_size)
    generator.shuffle(starts)
    return [pairs[start : start + batch_size] for start in starts]


def count_tokens(batch: Batch) -> int:
    """Return the number of source and target tokens in `batch`, with one EOS on each side."""
    return sum(len(source) + len(target) + 2 for source, target in batch)


def write_batches(
    batches: list[Batch], corpus: TokenizedCorpus, output_directory: Path
) -> TokenizedCorpus:
    """Write `batches` in order to `output_directory`, and return `corpus` with that text."""
    source_path = output_directory / "batches.source"
    target_path = output_directory / "batches.target"
    for side, path in enumerate((source_path, target_path)):
        lines = (" ".join(pair[side]) + "\n" for batch in batches for pair in batch)
        path.write_text("".join(lines), encoding="utf-8")
    return corpus._replace(source_path=source_path, target_path=target_path)


def _sample_bucket(corpus: TokenizedCorpus) -> Iterator[TokenPair]:
    line_count = sum(1 for _ in _read_lines(corpus.source_path))
    sample_size = min(line_count, BUCKET_SIZE)
    sampled_indices = set(random.Random(SEED).sample(range(line_count), sample_size))
    seen_sources = set()
    pairs = zip(_read_lines(corpus.source_path), _read_lines(corpus.target_path), strict=True)
    for index, (source, target) in enumerate(pairs):
        # Eole skips empty lines and sources repeated in a batch, which would falsify the count.
        is_usable = source.strip() and target.strip() and source not in seen_sources
        if index in sampled_indices and is_usable:
            seen_sources.add(source)
            yield source.split(), target.split()


def _read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", newline="\n") as lines:
        yield from lines

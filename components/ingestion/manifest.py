"""The manifest, which passes data from ingestion to the gate in the Examples artifact."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple, Self

from pydantic import BaseModel

from backwords.components.ingestion.examples import list_split_files, read_examples
from backwords.trainer.utils.file_io import read_bytes, write_atomically

MANIFEST_FILE = "manifest.json"


class TestSet(NamedTuple):
    """Normalized sentences of one language pair, and their reference translations."""

    sources: list[str]
    references: list[str]

    def select_rows(self, mask: Iterable[bool]) -> "TestSet":
        """Return the sentence pairs for which `mask` is true."""
        flags = list(mask)
        return TestSet(list(compress(self.sources, flags)), list(compress(self.references, flags)))


class IngestionManifest(BaseModel):
    """The sets that the gate scores in addition to the validation and test splits."""

    cache_key: str  # CorpusGen's external state
    is_validation_held_out: bool
    held_out_hashes: list[int]  # of the sources held out for validation, now or earlier
    corpus_hashes: dict[str, dict[str, list[int]]]  # validation sources, by pair and corpus
    regression_sets: dict[str, dict[str, TestSet]]  # by pair and path

    def save(self, examples_directory: str) -> None:
        """Write the manifest into `examples_directory`."""
        write_atomically(f"{examples_directory}/{MANIFEST_FILE}", self.model_dump_json())

    @classmethod
    def load(cls, examples_directory: str) -> Self:
        """Return the manifest in `examples_directory`."""
        return cls.model_validate_json(read_bytes(f"{examples_directory}/{MANIFEST_FILE}"))


def read_split(examples_directory: str, split: str) -> dict[str, TestSet]:
    """Return the validation or test `split` of `examples_directory`, by language pair."""
    test_sets: dict[str, TestSet] = defaultdict(lambda: TestSet([], []))
    for path in list_split_files(examples_directory, split):
        for row in zip(*(column.numpy() for column in read_examples(path)), strict=True):
            source, reference, language_pair = map(bytes.decode, row)
            test_sets[language_pair].sources.append(source)
            test_sets[language_pair].references.append(reference)
    return dict(test_sets)

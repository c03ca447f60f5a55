"""Reads JSON Lines files, in which each line is one object."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from backwords.components.corpora.formats.tables import read_records
from backwords.components.corpora.records import ByteRange, CorpusEntry, MalformedRow
from backwords.components.corpora.streams import decode_line_batches
from backwords.trainer.utils.errors import InputError


def read_json_lines(
    path: str, languages: tuple[str, str], encoding: str
) -> Iterator[CorpusEntry | MalformedRow]:
    """Return the entries of `path`, which is in `encoding`, in the direction of `languages`."""
    return read_records(_parse_lines(path, encoding), path, languages)


def _parse_lines(path: str, encoding: str) -> Iterator[dict[str, Any]]:
    lines = chain.from_iterable(decode_line_batches(ByteRange(path), encoding))
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
            if "\\ud" in line or "\\uD" in line:  # An unpaired surrogate is not valid text.
                json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", str(error))
            raise _create_syntax_error(path, line_number, cause) from error
        if not isinstance(record, dict):
            raise _create_syntax_error(path, line_number, f"it starts with {line[:20]!r}")
        yield record


def _create_syntax_error(path: str, line_number: int, cause: str) -> InputError:
    return InputError(
        f"{path}, line {line_number}, is not a valid JSON object ({cause}). Put one complete "
        "object on each line; `jq -c '.[]'` converts an array to that form."
    )

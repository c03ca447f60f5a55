"""The Python interface to a trained model, on disk or behind a server."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from backwords.serving.protocol import Model, NamedTensors, count_rows
from backwords.serving.repository.versions import find_version_path
from backwords.serving.settings import DEFAULT_SIGNATURE, MAX_BEAM_SIZE, MAX_LINE_BYTES, LineStatus
from backwords.trainer.text.constants import TranslationFlag
from backwords.trainer.utils.errors import InputError

Text = str | bytes


class _Flagged:
    """Adds the attribute `flags` to a named tuple, whose length stays the same for unpacking."""

    flags = TranslationFlag(0)

    def __new__(cls, *args: Any, flags: int = 0, **kwargs: Any) -> Self:
        result = super().__new__(cls, *args, **kwargs)
        result.flags = TranslationFlag(flags)
        return result

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, flags={self.flags!r})"


class _TranslationFields(NamedTuple):
    text: str  # empty for an empty or rejected line
    score: float  # the log probability of `text`
    status: LineStatus


class Translation(_Flagged, _TranslationFields):
    """The result of `Translator.translations` for one line. `flags` are its suspected faults."""


class _HypothesisFields(NamedTuple):
    text: str
    score: float  # the log probability of `text`
    total: float  # the score after the length penalty and any others, by which the list is sorted


class Hypothesis(_Flagged, _HypothesisFields):
    """One entry of an n-best list. `flags` are its suspected faults."""


class NBest(NamedTuple):
    """The result of `Translator.nbest` for one line."""

    hypotheses: list[Hypothesis]  # best first; empty for a blank or rejected line
    status: LineStatus


class Score(NamedTuple):
    """The result of `Translator.score` for one pair."""

    log_prob: float  # -inf for a rejected pair
    length: int  # the number of target tokens, including EOS
    status: LineStatus


class Alignment(NamedTuple):
    """The result of `Translator.align` for one pair."""

    source: list[str]  # the source tokens
    target: list[str]  # the target tokens
    places: list[int]  # for each target token, the index of the source token that it translates
    status: LineStatus


class Translator:
    """Translates, scores, aligns and embeds text with a trained model. Create one with `load`.

    A line is a `str`, or `bytes` in UTF-8. Every method returns one result per line, in order. The
    parameter `to` is the target language, and is required if the model has several. The parameter
    `beam` is the beam size, and defaults to the model's `search.beam`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.metadata = model.metadata

    @classmethod
    def load(cls, model: str | os.PathLike[str]) -> "Translator":
        """Return a translator for `model`.

        `model` is a work directory, a TF Serving base path, the directory of one version, or an
        address of the form grpc://HOST:PORT/NAME.
        """
        path = os.fspath(model)
        if path.startswith("grpc://"):
            from backwords.serving.inference.remote_model import RemoteModel

            return cls(RemoteModel(path))
        from backwords.serving.inference.local_model import LocalModel

        return cls(LocalModel(find_version_path(path)))

    def translate(
        self, lines: Iterable[Text], beam: int | None = None, to: str | None = None
    ) -> list[str]:
        """Return the translation of each of `lines`.

        Raises:
            InputError: If the model rejects a line. `translations` returns a status instead.
        """
        results = self.translations(lines, beam, to)
        self._check_statuses([result.status for result in results])
        return [result.text for result in results]

    def translations(
        self, lines: Iterable[Text], beam: int | None = None, to: str | None = None
    ) -> list[Translation]:
        """Return the translation, log probability, status and flags of each of `lines`."""
        inputs = {"text": _encode_lines(lines)}
        signature = DEFAULT_SIGNATURE
        if beam is not None:
            signature = "translate"
            inputs["beam"] = _create_size_input("beam", beam, len(inputs["text"]))
        outputs = self._call_signature(signature, inputs, to)
        outputs = _add_default_flags(outputs, outputs["score"].shape)
        rows = _iterate_rows(outputs, ["translation", "score", "status", "flags"])
        return [
            Translation(text.decode(), score, LineStatus(status), flags=flags)
            for text, score, status, flags in rows
        ]

    def nbest(
        self, lines: Iterable[Text], count: int, beam: int | None = None, to: str | None = None
    ) -> list[NBest]:
        """Return up to `count` hypotheses for each of `lines`, best first.

        Lines are not split into sentences. `beam` must be at least `count`, and its default is
        raised to `count` if necessary.
        """
        text = _encode_lines(lines)
        if beam is None:
            beam = max(self.metadata.search.beam, count)
        elif beam < count:
            raise InputError(
                f"beam={beam} is less than count={count}. Set beam to at least {count}."
            )
        inputs = {
            "text": text,
            "count": _create_size_input("count", count, len(text)),
            "beam": _create_size_input("beam", beam, len(text)),
        }
        outputs = self._call_signature("nbest", inputs, to)
        outputs = _add_default_flags(outputs, outputs["scores"].shape)
        results = []
        output_names = ["translations", "scores", "totals", "flags", "status"]
        for *columns, status in _iterate_rows(outputs, output_names):
            hypotheses = [
                Hypothesis(translation.decode(), score, total, flags=flags)
                for translation, score, total, flags in zip(*columns, strict=True)
                if translation  # An empty string is padding.
            ]
            results.append(NBest(hypotheses, LineStatus(status)))
        return results

    def score(
        self, sources: Iterable[Text], targets: Iterable[Text], to: str | None = None
    ) -> list[Score]:
        """Return the log probability of each of `targets`, given its line of `sources`."""
        outputs = self._call_signature("score", _encode_pairs(sources, targets), to)
        return [
            Score(log_prob, length, LineStatus(status))
            for log_prob, length, status in _iterate_rows(outputs, ["log_prob", "length", "status"])
        ]

    def align(
        self, sources: Iterable[Text], targets: Iterable[Text], to: str | None = None
    ) -> list[Alignment]:
        """Return the token alignment of each of `targets` to its line of `sources`.

        Lines are not split into sentences.

        Raises:
            InputError: If the model has no attention.
        """
        if not self.metadata.aligns:
            raise InputError(
                "This model has no attention, which alignment requires. "
                "Train a model with the preset `attention`."
            )
        outputs = self._call_signature("align", _encode_pairs(sources, targets), to)
        rows = _iterate_rows(outputs, ["source_tokens", "target_tokens", "alignment", "status"])
        return [
            Alignment(
                source=[token.decode() for token in source_tokens if token],
                target=[token.decode() for token in target_tokens if token],
                places=[index for index in source_indices if index >= 0],
                status=LineStatus(status),
            )
            for source_tokens, target_tokens, source_indices, status in rows
        ]

    def embed(self, lines: Iterable[Text], first_line: int = 1) -> np.ndarray:
        """Return the encoder's final state for each of `lines`, as an array [B, vector size].

        Raises:
            InputError: If the model rejects a line. The message numbers lines from `first_line`.
        """
        outputs = self.model.call("embed", {"text": _encode_lines(lines)})
        self._check_statuses(outputs["status"].tolist(), first_line)
        return outputs["vector"]

    def explain(self, status: LineStatus) -> str:
        """Return a clause that explains why a line with `status` was rejected."""
        if status == LineStatus.NOT_UTF8:
            return "it is not UTF-8"
        return (
            f"it exceeds the limit of {self.metadata.search.max_words} tokens per sentence or "
            f"{MAX_LINE_BYTES} bytes per line"
        )

    def language(self, to: str | None) -> str:
        """Return the target language `to` or, if it is None, the model's only target language.

        Raises:
            InputError: If the model lacks that language, or has several and `to` is None.
        """
        languages = self.metadata.languages
        if to in languages or (to is None and len(languages) == 1):
            return to or languages[0]
        mismatch = f", not {to}" if to else ""
        raise InputError(
            f"This model translates to {' and '.join(languages)}{mismatch}. "
            f"Specify the target language, as in --to {languages[0]}."
        )

    def _call_signature(self, signature: str, inputs: NamedTensors, to: str | None) -> NamedTensors:
        """Call `signature`, adding the input `language` if the model has several."""
        language = self.language(to)
        if len(self.metadata.languages) > 1:
            inputs = inputs | {"language": _encode_lines([language] * count_rows(inputs))}
        return self.model.call(signature, inputs)

    def _check_statuses(self, statuses: Sequence[int], first_line: int = 1) -> None:
        """Raise `InputError` for the first of `statuses` that is not OK."""
        for line_number, status in enumerate(statuses, first_line):
            if status != LineStatus.OK:
                reason = self.explain(LineStatus(status))
                raise InputError(f"Line {line_number} was rejected: {reason}.")


def _encode_lines(lines: Iterable[Text]) -> np.ndarray:
    """Return `lines` as an object array [B] of UTF-8 bytes."""
    if isinstance(lines, str | bytes):
        raise TypeError("Expected a list of lines, but got a single string. Wrap it in a list.")
    # A lone surrogate is encoded as invalid UTF-8, so that the model rejects only its line.
    encoded_lines = [
        line.encode(errors="surrogatepass") if isinstance(line, str) else line for line in lines
    ]
    return np.array(encoded_lines, object)


def _encode_pairs(sources: Iterable[Text], targets: Iterable[Text]) -> NamedTensors:
    encoded_sources = _encode_lines(sources)
    encoded_targets = _encode_lines(targets)
    if len(encoded_sources) != len(encoded_targets):
        raise InputError(
            f"There are {len(encoded_sources)} sources but {len(encoded_targets)} targets. "
            "Each source needs one target."
        )
    return {"source": encoded_sources, "target": encoded_targets}


def _create_size_input(parameter_name: str, value: int, row_count: int) -> np.ndarray:
    """Validate a beam size or an n-best count, and return it as an array [row_count]."""
    if not 1 <= value <= MAX_BEAM_SIZE:
        raise InputError(f"{parameter_name} must be from 1 to {MAX_BEAM_SIZE}, not {value}.")
    return np.full(row_count, value, np.int32)


def _add_default_flags(outputs: NamedTensors, shape: tuple[int, ...]) -> NamedTensors:
    """Return `outputs` with zero `flags` of `shape` if they have none, as in older models."""
    return {"flags": np.zeros(shape, np.int32), **outputs}


def _iterate_rows(outputs: NamedTensors, output_names: Sequence[str]) -> Iterator[tuple]:
    """Return an iterator over the rows of the named `outputs`, as tuples of Python values."""
    return zip(*(outputs[name].tolist() for name in output_names), strict=True)

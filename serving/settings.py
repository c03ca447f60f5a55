"""Search settings, input limits and signature names. This module must not import TensorFlow."""

from enum import IntEnum
from typing import AnyStr, Literal

from pydantic import Field

from backwords.trainer.utils.base_settings import BaseSettings

MAX_BEAM_SIZE = 100
MAX_LINE_BYTES = 20_000
# `translate` with the model's default beam size. It serves a request that names no signature.
DEFAULT_SIGNATURE = "serving_default"
# `translate` with bfloat16 matrix products. It is a separate signature without a warm-up request,
# so that a machine without bfloat16 support never runs it.
BFLOAT16_SIGNATURE = "translate_bfloat16"
# `translate` for a range of each line's segments, with which a server divides a long paragraph.
RANGE_SIGNATURE = "translate_range"
BFLOAT16_RANGE_SIGNATURE = "translate_range_bfloat16"
BFLOAT16_SIGNATURES = (BFLOAT16_SIGNATURE, BFLOAT16_RANGE_SIGNATURE)


class SearchSettings(BaseSettings):
    """The `search` section of the config, which is fixed in the SavedModel at export."""

    beam: int = Field(
        12, ge=1, le=MAX_BEAM_SIZE, description="Beam size: the number of hypotheses per sentence."
    )
    length_penalty: float = Field(
        1.0,
        ge=0,
        description="Length penalty exponent. Hypotheses are ranked by log probability divided by "
        "((5 + length) / 6) to this power.",
    )
    coverage_penalty: float = Field(
        0,
        ge=0,
        description="Weight of the penalty for source tokens that receive little attention. "
        "Applies only to models with attention.",
    )
    bar_loops: bool = Field(
        False,
        description="Block the immediate repetition of an n-gram, unless the source has a "
        "repetition.",
    )
    margin: float | None = Field(
        1.5,
        gt=0,
        description="Prune a hypothesis whose log probability is more than this below the best. "
        "`null` disables this pruning, as n-best lists always do.",
    )
    precision: Literal["auto", "float32"] = Field(
        "auto",
        description="Precision of translation. `auto` uses bfloat16 on CPUs that support it "
        "natively.",
    )
    allow_unknown: bool = Field(False, description="Allow `<unk>` in translations.")
    replace_unknown: bool = Field(
        True,
        description="Replace `<unk>` with an unknown source name or, with attention, "
        "with the aligned source word.",
    )
    split_sentences: bool = Field(
        True, description="Split each line into sentences, and translate them separately."
    )
    max_words: int = Field(
        250,
        ge=1,
        le=2000,
        description="Maximum number of tokens in a source sentence. A longer one is rejected.",
    )
    batch_size: int = Field(64, ge=1, description="Number of sentences per decoding batch.")


class LineStatus(IntEnum):
    """The status of one input line. A rejected line gets an empty result, and affects no other."""

    OK = 0
    TOO_LONG = 1
    NOT_UTF8 = 2
    UNKNOWN_LANGUAGE = 3
    BAD_BEAM = 4


def truncate_line(line: AnyStr) -> AnyStr:
    """Return at most the first `MAX_LINE_BYTES` + 1 bytes or characters of `line`.

    An overlong line then takes bounded memory, and the model still rejects it as too long.
    """
    return line[: MAX_LINE_BYTES + 1]

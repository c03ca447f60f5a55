"""The configs that make Eole's RNN equivalent to a Backwords model."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from benchmarks.baselines.records import ModelShape, TokenizedCorpus

DTYPES = {"float32": "fp32", "bfloat16": "bf16"}
DROPOUT = 0.1
SPECIAL_TOKENS = ["<unk>", "<blank>", "<s>", "</s>"]


def write_training_config(
    *,
    shape: ModelShape,
    corpus: TokenizedCorpus,
    training_options: Mapping[str, object],
    report_interval: int,
    output_directory: Path,
) -> Path:
    """Write the vocabularies and config for `eole train`, and return the config's path.

    The model of `shape` trains on `corpus` with Eole's `training_options`, logs every
    `report_interval` steps, and is saved in `output_directory`.
    """
    config = {
        "seed": 1,
        "report_every": report_interval,
        "src_vocab": _write_vocabulary(corpus.source_tokens, output_directory / "source.vocab"),
        "tgt_vocab": _write_vocabulary(corpus.target_tokens, output_directory / "target.vocab"),
        # The default would truncate a vocabulary at 32,768 tokens.
        "src_vocab_size": len(corpus.source_tokens) + len(SPECIAL_TOKENS),
        "tgt_vocab_size": len(corpus.target_tokens) + len(SPECIAL_TOKENS),
        "data": {
            "corpus": {
                "path_src": str(corpus.source_path.resolve()),
                "path_tgt": str(corpus.target_path.resolve()),
            }
        },
        "model": {
            "architecture": "rnn",
            "rnn_type": "LSTM",
            "layers": shape.layer_count,
            "hidden_size": shape.hidden_size,
            "embeddings": {"word_vec_size": shape.hidden_size},
            "input_feed": 0,  # so the decoder is one fused oneDNN LSTM, not a Python loop
            "decoder": {"global_attention": "general" if shape.attention else None},
        },
        "training": {
            "model_path": str(output_directory / "model"),
            "optim": "adam",
            "dropout": [DROPOUT],
            "normalization": "tokens",
            "num_workers": 0,  # a loader process would take a core from the training step
            "log_attention_entropy": False,  # computed only for the log
            **training_options,
        },
    }
    config_path = output_directory / "train.yaml"
    config_path.write_text(yaml.safe_dump(config))
    return config_path


def create_predict_config(
    *, model_directory: Path, beam_size: int, batch_size: int, precision: str
) -> dict[str, object]:
    """Return the fields of Eole's PredictConfig for the model trained in `model_directory`.

    It searches with `beam_size` in `precision`, on length-sorted batches of `batch_size` sentences.
    """
    return {
        "model_path": str(model_directory.resolve() / "model"),
        "src": "unused",
        "compute_dtype": DTYPES[precision],
        "beam_size": beam_size,
        "top_k": 1 if beam_size == 1 else 0,  # selects greedy search, which keeps no beam state
        "batch_size": batch_size,
        "batch_type": "sents",
        "max_length_ratio": 2,  # 2 x source + 5
        "max_length": 1000,
        "self_attn_backend": "pytorch",
    }


def _write_vocabulary(tokens: list[str], path: Path) -> str:
    path.write_text("\n".join(dict.fromkeys(SPECIAL_TOKENS + tokens)) + "\n", encoding="utf-8")
    return str(path)

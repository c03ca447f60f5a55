"""Named sets of default settings. The preset `small` is the schema's defaults."""

from typing import Any

_ATTENTION_ARCHITECTURE = {
    "attention": True,
    "bidirectional": True,
    "residual": True,
    "layer_norm": True,
    "reverse_source": False,
}
_ATTENTION_SEARCH = {"beam": 5, "coverage_penalty": 0.2, "bar_loops": True, "max_words": 400}

PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "attention": {
        "vocabulary": {"subwords": 8000},
        "model": {"layers": 2, "units": 256, **_ATTENTION_ARCHITECTURE},
        "training": {
            "epochs": 40,
            "batch_words": 2400,
            "dropout": 0.25,
            "layer_dropout": 0.2,
            "word_dropout": 0.03,
            "metric": "bleu",
            "averaging": 0.1,
            "patience": 12,
        },
        "search": _ATTENTION_SEARCH,
    },
    "large": {
        "vocabulary": {"subwords": 32_000},
        "model": {"layers": 4, "units": 1024, **_ATTENTION_ARCHITECTURE},
        "training": {
            "epochs": 10,
            "batch_words": 8000,
            "accumulate": 2,
            "learning_rate": 0.001,
            "warmup_steps": 2000,
            "weight_decay": 0.01,
            "dropout": 0.1,
            "layer_dropout": 0.1,
            "metric": "bleu",
            "averaging": 0.1,
            "patience": 20,
            "softmax_sample": None,
        },
        "search": _ATTENTION_SEARCH,
    },
    "paper": {
        "vocabulary": {
            "source_size": 160_000,
            "target_size": 80_000,
            "min_count": 1,
            "protect_spans": False,
        },
        "model": {
            "layers": 4,
            "units": 1000,
            "tie_output": False,
            "normalise_output": False,
            "start": "uniform",
        },
        "training": {
            "epochs": 7.5,
            "batch_size": 128,
            "optimiser": "sgd",
            "learning_rate": 0.7,
            "warmup_steps": 0,
            "schedule": "halving",
            "weight_decay": 0,
            "clip_norm": 5,
            "loss_per": "sentence",
            "dropout": 0,
            "layer_dropout": 0,
            "label_smoothing": 0,
            "softmax_sample": None,
            "patience": None,
            "keep": "last",
            "precision": "float32",
        },
        "search": {
            "beam": 12,
            "length_penalty": 0,
            "margin": None,
            "precision": "float32",
            "allow_unknown": True,
            "split_sentences": False,
        },
    },
}

"""Eole's command line with a patched loss and a better initializer, run in Eole's environment."""

from typing import Any

import torch
from eole.bin.main import main
from eole.models.model import BaseModel
from eole.utils.loss import LossCompute


def flatten_states(_: Any, states: Any) -> Any:
    """Flatten `states` [B, T, H] to [B * T, H]. Eole's `view` fails on a bare LSTM's output."""
    return states.reshape(-1, states.size(2))


def initialize_weights(model: Any, _: Any) -> None:
    """Initialize `model` so that the source signal does not vanish in a deep stack."""
    for name, weights in model.named_parameters():
        if "emb" in name:
            torch.nn.init.normal_(weights)
        elif "weight_hh" in name:
            for gate in weights.data.chunk(4):
                torch.nn.init.orthogonal_(gate)
        elif "weight_ih" in name:
            gain = 1 if name.endswith("_l0") else 2
            torch.nn.init.normal_(weights, std=gain / weights.size(1) ** 0.5)
        elif weights.dim() > 1:
            torch.nn.init.xavier_uniform_(weights)
        else:
            torch.nn.init.zeros_(weights)
            if "bias_ih" in name:
                weights.data.chunk(4)[1].fill_(1)  # the forget gate


if __name__ == "__main__":
    LossCompute._bottle = flatten_states
    BaseModel.init_weights = initialize_weights
    main()

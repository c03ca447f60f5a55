"""Extends a model that was trained without placeholders, so that training can continue from it."""

import numpy as np

from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.tokenizers.constants import (
    JOINER,
    LOCALIZABLE_NUMBER_TOKEN,
    NUMBER_TOKEN,
    ONE_TOKEN,
    TARGET_PLACEHOLDERS,
    UNK_ID,
)
from backwords.trainer.tokenizers.vocabulary import add_placeholders

# Subwords spell these as bytes, but a word vocabulary could never write a no-break space.
_NO_BREAK_SPACE_TOKENS = [
    f"{JOINER}{space}{right_joiner}" for space in "\u00a0\u202f" for right_joiner in ("", JOINER)
]
_SOURCE_NUMBER_TOKENS = (NUMBER_TOKEN, ONE_TOKEN, LOCALIZABLE_NUMBER_TOKEN)


def migrate_to_placeholders(model: TrainedModel) -> TrainedModel:
    """Return `model` with placeholders in its vocabulary, or unchanged if it has them.

    Existing ids keep their meaning and embeddings. A new id starts as a copy of UNK, which stood
    for copied tokens, or of the subword vocabulary's number token.
    """
    old = model.vocabulary
    if old.protects_spans:
        return model
    if old.subwords:
        new = add_placeholders(old)
    else:
        new = add_placeholders(old._replace(target=old.target + _NO_BREAK_SPACE_TOKENS))

    def list_origins(old_entries: list[str], new_entries: list[str]) -> list[int]:
        """Return the old id whose weights each of `new_entries` takes."""
        number_id = old_entries.index(NUMBER_TOKEN) if old.subwords else UNK_ID
        added = new_entries[len(old_entries) :]
        origins = [number_id if token in _SOURCE_NUMBER_TOKENS else UNK_ID for token in added]
        return [*range(len(old_entries)), *origins]

    target_origins = list_origins(old.target, new.target)
    placeholder_ids = [new.target.index(token) for token in TARGET_PLACEHOLDERS]
    # The subword number token was only ever read, so its output weights are those of UNK too.
    output_origins = np.array(target_origins)
    output_origins[placeholder_ids] = UNK_ID
    origins_by_weight = {
        "encoder_embedding": list_origins(old.source, new.source),
        "decoder_embedding": target_origins,
        "output_matrix": output_origins,
        "output_bias": output_origins,
    }
    weights = {
        name: array[origins_by_weight[name]] if name in origins_by_weight else array
        for name, array in model.weights.items()
    }
    # Together, the copies of UNK start as probable as UNK alone.
    copy_ids = np.flatnonzero(output_origins == UNK_ID)[1:]
    weights["output_bias"][copy_ids] -= np.log(len(copy_ids))
    return model._replace(weights=weights, vocabulary=new)

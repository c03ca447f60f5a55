import numpy as np
import pytest

from backwords.trainer.kernels.keras_kernel import KerasKernel
from backwords.trainer.models.migration import migrate_to_placeholders
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.tokenizers.constants import TARGET_PLACEHOLDERS, UNK_ID
from backwords.trainer.tokenizers.factory import create_tokenizer


def compute_logits(member, line):
    """Return the logits [V] of the first target token for the source `line`."""
    model = Seq2SeqModel(member.settings, *member.vocabulary.embedding_sizes, 0)
    for name, weight in model.named_weights().items():
        weight.assign(member.weights[name])
    ids = create_tokenizer(member.vocabulary, member.settings).encode_source([line]).ids.values
    states, memory = model.encode(ids[:, None], np.array([len(ids)]), KerasKernel())
    language_token = np.array([[member.vocabulary.language_token_ids.start]])
    features = model.decode(language_token, states, memory, KerasKernel())[0].numpy()
    matrix = member.weights.get("output_matrix", member.weights["decoder_embedding"])
    return matrix @ features[0, 0] + member.weights["output_bias"]


@pytest.mark.parametrize("subwords", [False, True])
@pytest.mark.parametrize("tie_output", [False, True])
def test_migration_keeps_logits_of_existing_tokens(make_random_model, subwords, tie_output):
    old = make_random_model(subwords=subwords, tie_output=tie_output, protect_spans=False)
    new = migrate_to_placeholders(old)
    assert migrate_to_placeholders(new) is new
    # The number reaches both models as the same embedding.
    old_logits = compute_logits(old, "a dog runs 12.")
    new_logits = compute_logits(new, "a dog runs 12.")

    kept_ids = [i for i, token in enumerate(old.vocabulary.target) if token != "<number>"]
    np.testing.assert_allclose(new_logits[kept_ids], old_logits[kept_ids], atol=1e-5)

    added_tokens = [token for token in TARGET_PLACEHOLDERS if token not in old.vocabulary.target]
    added_logits = new_logits[[new.vocabulary.target.index(token) for token in added_tokens]]
    assert 0.3 < np.exp(added_logits - old_logits[UNK_ID]).sum() <= 1

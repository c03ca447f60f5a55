"""Tests exported models with attention, with word and subword vocabularies."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from backwords.serving import InputError, Translator
from backwords.serving.export.exporter import export_model
from backwords.serving.export.servability import check_servable
from backwords.serving.export.weight_reader import read_trained_models
from backwords.serving.settings import LineStatus, SearchSettings
from backwords.trainer.tokenizers.constants import EOS_ID, UNK_ID

LINES = ["A dog runs.", "a cat", "dog " * 9, "Zoë runs to %s.", "🙂 Ελληνικά", "cat"]
SOURCE = "a dog runs cat"
TARGET = "un chien court un chat"
# The second pair is longer, so that the first is padded.
PADDED_SOURCES = [SOURCE, "dog " * 9]
PADDED_TARGETS = [TARGET, "chat " * 9]


def export_and_load(members, output_directory, **search_options):
    language_pairs = [f"en-{language}" for language in members[0].vocabulary.languages]
    settings = SearchSettings(precision="float32", **search_options)
    export_model(members, language_pairs, settings, str(output_directory))
    return Translator.load(output_directory)


@pytest.fixture(scope="module")
def word_model(make_random_model, attention_settings):
    return make_random_model(seed=6, **attention_settings)


@pytest.fixture(scope="module")
def word_translator(word_model, tmp_path_factory):
    return export_and_load([word_model], tmp_path_factory.mktemp("words"), coverage_penalty=0.2)


@pytest.fixture(scope="module")
def subword_models(make_random_model, attention_settings):
    return [
        make_random_model(seed, ("de", "fr"), True, **attention_settings | {"layers": 1})
        for seed in (1, 2)
    ]


@pytest.fixture(scope="module")
def subword_directory(subword_models, tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("subwords"))
    settings = SearchSettings(precision="float32", beam=3, bar_loops=True)
    export_model(subword_models, ["en-de", "en-fr"], settings, directory)
    return directory


@pytest.fixture(scope="module")
def subword_translator(subword_directory):
    return Translator.load(subword_directory)


@pytest.fixture(scope="module")
def wide_model(make_random_model, attention_settings):
    """A model whose hidden size makes the exporter pad its matrices against cache aliasing."""
    model = make_random_model(**attention_settings, units=256)
    for array in model.weights.values():
        if array.ndim == 2:
            array *= 0.1
    return model


@pytest.fixture(scope="module")
def wide_directory(wide_model, tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("wide"))
    export_model([wide_model], ["en-fr"], SearchSettings(precision="float32"), directory)
    return directory


def run_numpy_reference(model, source, target):
    """Return the log probability of `target`, and the attention weights [T, S], using NumPy."""
    weights = model.weights
    vocabulary = model.vocabulary
    scale = model.settings.units**0.5

    def apply_layer_norm(inputs, name):
        centered = inputs - inputs.mean(-1, keepdims=True)
        normalized = centered / np.sqrt(inputs.var(-1, keepdims=True) + 1e-5)
        return normalized * weights[f"{name}_gain"] + weights[f"{name}_shift"]

    def run_lstm(inputs, name, initial_state):
        hidden_state, cell_state = initial_state
        outputs = []
        for step_input in inputs:
            preactivations = (
                step_input @ weights[f"{name}_kernel"]
                + hidden_state @ weights[f"{name}_recurrent_kernel"]
                + weights[f"{name}_bias"]
            )
            input_gate, forget_gate, candidate, output_gate = np.split(preactivations, 4)
            cell_state = expit(forget_gate) * cell_state + expit(input_gate) * np.tanh(candidate)
            hidden_state = expit(output_gate) * np.tanh(cell_state)
            outputs.append(hidden_state)
        return np.array(outputs), (hidden_state, cell_state)

    source_ids = [*map(vocabulary.source.index, source.split()), EOS_ID]
    target_ids = [*map(vocabulary.target.index, ["<2fr>", *target.split()]), EOS_ID]

    encoded = weights["encoder_embedding"][source_ids] * scale
    zero_state = np.zeros((2, model.settings.units // 2))
    final_states = []
    for name in ("encoder_0", "encoder_1"):
        normalized = apply_layer_norm(encoded, name)
        forward_outputs, forward_state = run_lstm(normalized, name, zero_state)
        backward_outputs, backward_state = run_lstm(normalized[::-1], f"{name}_back", zero_state)
        encoded = encoded + np.hstack([forward_outputs, backward_outputs[::-1]])
        final_states.append(np.hstack([forward_state, backward_state]))
    memory = apply_layer_norm(encoded, "memory")

    decoded = weights["decoder_embedding"][target_ids[:-1]] * scale
    layer_attention_weights = []
    for layer_index, state in enumerate(final_states):
        name = f"decoder_{layer_index}"
        outputs, _ = run_lstm(apply_layer_norm(decoded, name), name, state)
        decoded = decoded + outputs
        name = f"attention_{layer_index}"
        queries = apply_layer_norm(decoded, name)
        keys = memory @ weights[f"{name}_key"]
        attention_weights = softmax(queries @ keys.T / scale, 1)
        layer_attention_weights.append(attention_weights)
        decoded = decoded + np.tanh(
            queries @ weights[f"{name}_state"]
            + attention_weights @ memory @ weights[f"{name}_context"]
            + weights[f"{name}_bias"]
        )
    logits = apply_layer_norm(decoded, "output") @ weights["decoder_embedding"].T
    probs = softmax(logits + weights["output_bias"], 1)
    log_prob = np.log(probs[range(len(probs)), target_ids[1:]]).sum()
    return log_prob, np.mean(layer_attention_weights, 0)


def test_score_matches_numpy_reference(word_translator, word_model):
    expected, _ = run_numpy_reference(word_model, SOURCE, TARGET)
    score, _ = word_translator.score(PADDED_SOURCES, PADDED_TARGETS)
    assert score.log_prob == pytest.approx(expected, abs=1e-3)


def test_alignment_matches_numpy_reference(word_translator, word_model):
    _, attention_weights = run_numpy_reference(word_model, SOURCE, TARGET)
    expected_indices = attention_weights[:-1, :-1].argmax(1).tolist()
    assert len(set(expected_indices)) > 1
    alignment, _ = word_translator.align(PADDED_SOURCES, PADDED_TARGETS)
    assert alignment == (SOURCE.split(), TARGET.split(), expected_indices, LineStatus.OK)


def test_score_with_padded_matrices_matches_numpy_reference(wide_model, wide_directory):
    expected, _ = run_numpy_reference(wide_model, SOURCE, TARGET)
    (score,) = Translator.load(wide_directory).score([SOURCE], [TARGET])
    assert score.log_prob == pytest.approx(expected, abs=1e-3)


def test_weights_with_padded_matrices_round_trip_through_export(wide_model, wide_directory):
    np.testing.assert_equal(read_trained_models(wide_directory)[0].weights, wide_model.weights)


def test_search_log_probs_match_forced_decoding(word_translator):
    sources = ["a dog runs", "cat", "runs a dog cat a"]
    checked_count = 0
    for source, nbest in zip(sources, word_translator.nbest(sources, 20), strict=True):
        hypotheses = [hypothesis for hypothesis in nbest.hypotheses if "." not in hypothesis.text]
        texts = [hypothesis.text for hypothesis in hypotheses]
        scores = word_translator.score([source] * len(texts), texts)
        expected = [hypothesis.score for hypothesis in hypotheses]
        assert [score.log_prob for score in scores] == pytest.approx(expected, abs=1e-3)
        checked_count += len(hypotheses)
    assert checked_count > 10


def test_unknown_token_is_replaced_by_aligned_source_word(
    make_random_model, attention_settings, tmp_path
):
    model = make_random_model(**attention_settings)
    model.weights["output_bias"][UNK_ID] += 30
    (translation,) = export_and_load([model], tmp_path, beam=1).translate([SOURCE])

    source_words = SOURCE.split()
    _, attention_weights = run_numpy_reference(model, SOURCE, "<unk> " * 4)
    expected = []
    for step_weights in attention_weights[:4]:
        uncopied_words = set(source_words) - set(expected)
        expected.append(
            max(uncopied_words, key=lambda word: step_weights[source_words.index(word)])
        )
    assert expected != source_words
    assert translation.replace(".", " ").split()[:4] == expected


@pytest.mark.parametrize("fixture_name", ["word_translator", "subword_translator"])
def test_translation_is_independent_of_batch(request, fixture_name):
    translator = request.getfixturevalue(fixture_name)
    unbatched = [translator.translate([line], to="fr")[0] for line in LINES]
    assert translator.translate(LINES * 12, to="fr") == unbatched * 12


def test_untrained_model_copies_each_placeholder_exactly_once(subword_translator):
    tokens = ["Zoë", "4732", "https://example.org/a?b=c", "%(name)s", "{{ limit }}", "🙂"]
    line = "a {} cat {} runs ({}), {} {} dog {}.".format(*tokens)
    for hypothesis in subword_translator.nbest([line], 4, to="de")[0].hypotheses:
        assert [hypothesis.text.count(token) for token in tokens] == [1] * len(tokens)


def test_uppercase_source_gives_uppercased_translation(subword_translator):
    lowercase, uppercase = subword_translator.translate(["dog cat", "DOG CAT"], to="fr")
    assert uppercase == lowercase.upper() != lowercase


def test_subword_nbest_list_has_no_duplicates(subword_translator):
    for nbest in subword_translator.nbest(LINES, 30, to="fr"):
        texts = [hypothesis.text for hypothesis in nbest.hypotheses]
        assert len(set(texts)) == len(texts) > 1


def test_subword_hypotheses_have_normalized_whitespace(subword_translator):
    for nbest in subword_translator.nbest([line.strip() for line in LINES], 30, to="fr"):
        texts = [hypothesis.text for hypothesis in nbest.hypotheses]
        assert texts
        assert all(text == " ".join(text.split()) for text in texts)


@pytest.fixture(scope="module")
def subword_alignments(subword_translator):
    """The alignments of one batch: a valid pair, an overlong one, and two with a blank side."""
    sources = ["dogcat (%s)", "a " * 999, "", "a"]
    targets = ["chatchien %s", "un", "un", ""]
    return subword_translator.align(sources, targets, "fr")


def test_subword_alignment_relates_whole_tokens(subword_alignments):
    alignment = subword_alignments[0]
    assert alignment.source == ["dogcat", "(", "%s", ")"]
    assert alignment.target == ["chatchien", "%s"]
    assert len(alignment.places) == 2


def test_align_rejects_overlong_pair(subword_alignments):
    assert subword_alignments[1] == ([], [], [], LineStatus.TOO_LONG)


def test_pair_with_blank_side_has_empty_alignment(subword_alignments):
    assert [alignment.places for alignment in subword_alignments[2:]] == [[], []]


def test_align_accepts_empty_batch(subword_translator):
    assert subword_translator.align([], [], "fr") == []


def test_subword_model_is_servable(subword_directory):
    assert check_servable(subword_directory) == []


def test_subword_models_round_trip_through_export(subword_directory, subword_models):
    actual = [model.compute_fingerprint() for model in read_trained_models(subword_directory)]
    assert actual == [model.compute_fingerprint() for model in subword_models]


def test_align_rejects_model_without_attention(saved_model_directory):
    with pytest.raises(InputError, match="no attention"):
        Translator.load(saved_model_directory).align(["a"], ["un"])

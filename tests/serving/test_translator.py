import gc
import json
import pickle
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from backwords.pipeline.config.loader import load_config
from backwords.serving import InputError, TranslationFlag, Translator
from backwords.serving.export.exporter import export_model
from backwords.serving.export.sentence_splitter import split_sentences
from backwords.serving.export.servability import check_servable
from backwords.serving.export.weight_reader import read_trained_models
from backwords.serving.repository.metadata import METADATA_FILE, METADATA_FORMAT
from backwords.serving.settings import MAX_LINE_BYTES, LineStatus, SearchSettings, truncate_line
from backwords.serving.translator import Hypothesis, Translation
from backwords.trainer.kernels.keras_kernel import KerasKernel
from backwords.trainer.models.seq2seq import Seq2SeqModel
from backwords.trainer.models.trained_model import TrainedModel
from backwords.trainer.tokenizers.constants import EOS_ID, SPECIAL_TOKENS, UNK_ID
from backwords.trainer.tokenizers.vocabulary import Vocabulary

LINES = ["A dog runs.", "a cat", "dog " * 9, "runs a dog cat a.", "🙂 ελληνικά", "cat"]


@pytest.fixture(scope="module")
def translator(saved_model_directory):
    return Translator.load(saved_model_directory)


@pytest.fixture(scope="module")
def plain_translator(make_random_model, tmp_path_factory):
    """A model without placeholders, as the preset `paper` trains."""
    directory = tmp_path_factory.mktemp("plain")
    settings = SearchSettings(precision="float32")
    export_model([make_random_model(protect_spans=False)], ["en-fr"], settings, str(directory))
    return Translator.load(directory)


@pytest.fixture(scope="module")
def ensemble_members(make_random_model):
    return [make_random_model(seed, ("de", "fr"), cell="rnn", tie_output=False) for seed in (1, 2)]


@pytest.fixture(scope="module")
def ensemble_directory(ensemble_members, tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("ensemble"))
    export_model(ensemble_members, ["en-de", "en-fr"], SearchSettings(), directory)
    return directory


@pytest.fixture(scope="module")
def ensemble_translator(ensemble_directory):
    return Translator.load(ensemble_directory)


@pytest.fixture(scope="module", params=["translator", "plain_translator", "ensemble_translator"])
def any_translator(request):
    return request.getfixturevalue(request.param)


def run_keras_reference(trained_model, source, target, language="fr"):
    """Return the sentence vector and each target token's probability, using Keras' layers."""
    vocabulary = trained_model.vocabulary
    model = Seq2SeqModel(trained_model.settings, len(vocabulary.source), len(vocabulary.target), 0)
    for name, weight in model.named_weights().items():
        weight.assign(trained_model.weights[name])
    source_ids = [*map(vocabulary.source.index, reversed(source.split())), EOS_ID]
    target_ids = [*map(vocabulary.target.index, [f"<2{language}>", *target.split()]), EOS_ID]
    states, _ = model.encode(
        tf.constant(source_ids)[:, None], tf.constant([len(source_ids)]), KerasKernel()
    )
    decoded = model.decode(tf.constant(target_ids[:-1])[:, None], states, None, KerasKernel())
    logits = (
        decoded.decoder_outputs[:, 0].numpy() @ model.output_weights.numpy().T
        + model.output_bias.numpy()
    )
    probs = tf.nn.softmax(logits).numpy()
    return np.concatenate(tf.nest.flatten(states), 1), probs[range(len(probs)), target_ids[1:]]


def test_translation_is_independent_of_batch(translator):
    batched = translator.translations(LINES * 30)
    unbatched = [translator.translations([line])[0] for line in LINES] * 30
    assert [result.text for result in batched] == [result.text for result in unbatched]
    expected_scores = [result.score for result in unbatched]
    assert [result.score for result in batched] == pytest.approx(expected_scores, abs=1e-4)


def test_score_matches_keras_reference(translator, make_random_model):
    _, probs = run_keras_reference(make_random_model(), "a dog runs", "un chien court")
    score, _ = translator.score(["a dog runs", "dog " * 9], ["un chien court", "chat " * 9])
    assert score.log_prob == pytest.approx(np.log(probs).sum(), abs=1e-4)
    assert score.length == 4


def test_embedding_matches_keras_reference(translator, make_random_model):
    vector, _ = run_keras_reference(make_random_model(), "a dog runs", "un chien court")
    np.testing.assert_allclose(translator.embed(["a dog runs", "dog " * 9])[:1], vector, atol=1e-5)


@pytest.mark.parametrize("language", ["de", "fr"])
def test_ensemble_averages_member_probabilities(ensemble_translator, ensemble_members, language):
    member_probs = [
        run_keras_reference(member, "a cat", "un chat", language)[1] for member in ensemble_members
    ]
    (score,) = ensemble_translator.score(["a cat"], ["un chat"], language)
    assert score.log_prob == pytest.approx(np.log(np.mean(member_probs, 0)).sum(), abs=1e-4)


def test_nbest_returns_requested_count_of_unique_texts(any_translator):
    for nbest in any_translator.nbest(LINES, count=5, beam=50, to="fr"):
        assert len({hypothesis.text for hypothesis in nbest.hypotheses}) == 5


def test_nbest_is_sorted_by_total(any_translator):
    for nbest in any_translator.nbest(LINES, count=5, beam=50, to="fr"):
        totals = [hypothesis.total for hypothesis in nbest.hypotheses]
        assert totals == sorted(totals, reverse=True)


def test_search_log_probs_match_forced_decoding(any_translator):
    nbest_lists = any_translator.nbest(LINES, count=5, beam=50, to="fr")
    for line, nbest in zip(LINES, nbest_lists, strict=True):
        texts = [hypothesis.text for hypothesis in nbest.hypotheses]
        scores = any_translator.score([line] * 5, texts, "fr")
        for hypothesis, score in zip(nbest.hypotheses, scores, strict=True):
            # A leading period loses its joiner, so it is tokenized differently when scored.
            if not hypothesis.text.startswith("."):
                assert score.log_prob == pytest.approx(hypothesis.score, abs=1e-4)


def test_nbest_rejects_beam_less_than_count(translator):
    with pytest.raises(InputError, match="beam=2 is less than count=3"):
        translator.nbest(["a cat"], count=3, beam=2)


def test_multilingual_model_requires_target_language(ensemble_translator):
    with pytest.raises(InputError, match="This model translates to"):
        ensemble_translator.translate(["a cat"], to=None)


def test_unsupported_target_language_is_rejected(translator):
    with pytest.raises(InputError, match="This model translates to"):
        translator.translate(["a cat"], to="de")


def test_ensemble_members_round_trip_through_export(ensemble_directory, ensemble_members):
    actual = [member.compute_fingerprint() for member in read_trained_models(ensemble_directory)]
    assert actual == [member.compute_fingerprint() for member in ensemble_members]


@pytest.mark.parametrize("allow_unknown", [False, True])
def test_unknown_token_is_generated_only_when_allowed(make_random_model, tmp_path, allow_unknown):
    model = make_random_model()
    model.weights["output_bias"][UNK_ID] = 20
    export_model([model], ["en-fr"], SearchSettings(allow_unknown=allow_unknown), str(tmp_path))
    (translation,) = Translator.load(tmp_path).translate(["a dog"], beam=1)
    assert translation
    assert ("<unk>" in translation) == allow_unknown


def test_unknown_names_and_numbers_are_copied_once_in_order(plain_translator):
    for hypothesis in plain_translator.nbest(["Zoë runs 4732 zebras Kraków"], 3)[0].hypotheses:
        assert re.findall("Zoë|4732|Kraków|zebras", hypothesis.text) == ["Zoë", "4732", "Kraków"]


def test_unknown_names_are_copied_once_in_order_beside_spans(translator):
    for hypothesis in translator.nbest(["Zoë runs 4732 zebras Kraków"], 3)[0].hypotheses:
        assert re.findall("Zoë|Kraków|zebras", hypothesis.text) == ["Zoë", "Kraków"]
        assert hypothesis.text.count("4732") == 1


def test_model_without_placeholders_reads_lines_as_plain_sentences(plain_translator):
    paragraph, *sentences = plain_translator.translate(
        [" A dog runs.\nA\tcat ", "A dog runs.", "A cat"]
    )
    assert paragraph == " ".join(sentences)
    blank, dash = plain_translator.translate([" \t", "-"])
    assert blank == ""
    assert dash != "-"


def test_results_unpack_as_triples_and_keep_flags_when_pickled():
    flags = TranslationFlag.OMISSION | TranslationFlag.UNTRANSLATED
    for result in (
        Translation("un", -1.0, LineStatus.OK, flags=5),
        Hypothesis("un", -1.0, 0.0, flags=5),
    ):
        assert tuple(result) == ("un", -1.0, 0)
        assert pickle.loads(pickle.dumps(result)).flags == flags


def test_known_words_are_not_copied(translator):
    lines = ["Zoë runs 4732 zebras Kraków", "Dog runs Ann", "a dog runs"]
    _, with_name, without_name = translator.translate(lines)
    assert re.findall("Dog|Ann", with_name) == ["Ann"]
    assert set(without_name.replace(".", " ").split()) <= {"un", "chien", "chat", "court"}


@pytest.fixture(scope="module")
def variable_weights_directory(make_random_model, tmp_path_factory):
    """A SavedModel whose bfloat16 weights are variables, as those of a large model are."""
    directory = str(tmp_path_factory.mktemp("variable_weights"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("backwords.serving.export.weights.MAX_CONSTANT_PARAMETERS", 0)
        export_model([make_random_model()], ["en-fr"], SearchSettings(), directory)
    return directory


def test_model_with_variable_weights_is_servable(variable_weights_directory):
    assert check_servable(variable_weights_directory) == []


def test_variable_weights_translate_like_constant_weights(translator, variable_weights_directory):
    actual = Translator.load(variable_weights_directory).translate(LINES)
    assert actual == translator.translate(LINES)


def test_only_blank_line_has_blank_translation(translator):
    translations = translator.translate(["", " \t", *LINES])
    assert [bool(text.strip()) for text in translations] == [False, False] + [True] * len(LINES)


def test_translate_accepts_empty_batch(translator):
    assert translator.translate([]) == []


def test_rejected_line_does_not_affect_other_lines(translator):
    lines = ["a " * 251, "a cat", "a" * (MAX_LINE_BYTES + 1), b"caf\xe9", "a " * 250]
    results = translator.translations(lines)
    assert [result.status for result in results] == [
        LineStatus.TOO_LONG,
        LineStatus.OK,
        LineStatus.TOO_LONG,
        LineStatus.NOT_UTF8,
        LineStatus.OK,
    ]
    assert [result.text for result in results[:4]] == ["", *translator.translate(["a cat"]), "", ""]


def test_translate_raises_for_first_rejected_line(translator):
    with pytest.raises(InputError, match=r"Line 2 was rejected.*250 tokens"):
        translator.translate(["a cat", "a" * (MAX_LINE_BYTES + 1), b"caf\xe9", "a " * 250])


def test_truncation_does_not_change_line_status(translator):
    lines = [truncate_line("a" * length) for length in (MAX_LINE_BYTES, 10 * MAX_LINE_BYTES)]
    statuses = [result.status for result in translator.translations(lines)]
    assert statuses == [LineStatus.OK, LineStatus.TOO_LONG]


def test_saved_model_rejects_invalid_beam_or_count(translator):
    inputs = {"text": ["a"] * 4, "beam": [10**9, 2, 2, -1], "count": [10**9, 2, 3, 1]}
    outputs = translator.model.call("nbest", inputs)
    expected = [LineStatus.BAD_BEAM, LineStatus.OK, LineStatus.BAD_BEAM, LineStatus.BAD_BEAM]
    assert outputs["status"].tolist() == expected
    assert outputs["translations"].shape == (4, 2)


def test_paragraph_is_translated_sentence_by_sentence(translator):
    sentences = ["A dog runs.", "A cat runs!", "A " + "dog " * 240 + "runs."] * 2
    (paragraph,) = translator.translations([" ".join(sentences)])
    results = translator.translations(sentences)
    assert paragraph.text == " ".join(result.text for result in results)
    assert paragraph.score == pytest.approx(sum(result.score for result in results), abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        'Mr. J. K. L. Smith left.|"Why?"|Nobody knows.',
        "Il dit : « Non. »|Elle part à 3.5 km, etc. et revient.",
        "The U.S. Senate isn't.|Am 3. Oktober kam er.",
    ],
)
def test_sentence_splitter_skips_titles_and_initials(text):
    sentences = split_sentences(tf.constant([text.replace("|", " ")])).values.numpy()
    assert [sentence.decode() for sentence in sentences] == text.split("|")


def test_model_in_newer_format_is_rejected(saved_model_directory, tmp_path):
    shutil.copytree(saved_model_directory, tmp_path / "7")
    (tmp_path / "7" / METADATA_FILE).write_text(json.dumps({"format": METADATA_FORMAT + 1}))
    with pytest.raises(InputError, match=f"7 is in format {METADATA_FORMAT + 1}"):
        Translator.load(tmp_path)


@pytest.mark.slow
def test_exported_ensemble_of_five_paper_size_models_translates(tmp_path):
    config = load_config(None, {"preset": "paper"})
    words = [f"w{index}" for index in range(160_000)]
    vocabulary = Vocabulary(
        [*SPECIAL_TOKENS, *words[2:]], [*SPECIAL_TOKENS, "<2fr>", *words[3:80_000]], ["fr"]
    )
    with keras.StatelessScope(initialize_variables=False):
        variables = Seq2SeqModel(config.model, 160_000, 80_000, 0).named_weights()
    weights = {name: np.zeros(variable.shape, "float32") for name, variable in variables.items()}
    weights["output_bias"][EOS_ID] = 30
    weights["output_bias"][7] = 20
    member = TrainedModel(weights, config.model, vocabulary, "", {})
    export_model([member] * 5, ["en-fr"], config.search, str(tmp_path))
    gc.collect()
    translator = Translator.load(tmp_path)
    assert translator.metadata.parameters == 5 * 384_112_000
    assert translator.translate(["w5 w6"], beam=2) == ["w7"]
    shutil.rmtree(tmp_path)

from backwords.serving import Translator
from backwords.serving.repository.versions import list_versions
from backwords.trainer.tokenizers.vocabulary import Vocabulary


def add_training_files(directory, name, rows, transform=str):
    (directory / "incoming").mkdir(exist_ok=True)
    for language in ("en", "fr"):
        lines = (directory / f"corpus/train.{language}").read_text().splitlines(keepends=True)
        (directory / f"incoming/{name}.{language}").write_text(transform("".join(lines[rows])))


def test_scheduled_runs_train_only_when_new_files_arrive(create_project, run_pipeline):
    data = {"train": "incoming/*", "valid": "corpus/valid"}
    directory = create_project(data=data, continue_training=True, keep=1)
    base_path = str(directory / "work/serving/en-fr")

    add_training_files(directory, "monday", slice(0, 700))
    monday, _ = run_pipeline(directory)
    first_vocabulary = Vocabulary.load(f"{base_path}/1/assets.extra")
    assert list_versions(base_path) == [1]

    assert run_pipeline(directory).executed == []
    assert list_versions(base_path) == [1]

    add_training_files(
        directory, "wednesday", slice(700, None), lambda text: text.replace("He ", "Zorro ")
    )
    wednesday, executed = run_pipeline(directory)
    assert {"CorpusGen", "Trainer", "Pruner"} <= set(executed)
    assert wednesday["cleaning"]["en-fr"]["read"] == 1500
    assert Vocabulary.load(f"{base_path}/2/assets.extra") == first_vocabulary
    curves = [metrics["members"][0]["training"]["curve"] for metrics in (monday, wednesday)]
    assert curves[1][0]["perplexity"] < curves[0][0]["perplexity"] / 2

    assert list_versions(base_path) == [2]
    assert len(list((directory / "work/artifacts/en-fr/CorpusGen/examples").iterdir())) == 1
    assert len(list((directory / "work/checkpoints/en-fr").iterdir())) == 1
    assert set(run_pipeline(directory).executed) <= {"Pruner"}


def test_multilingual_model_is_gated_on_each_pair(create_project, run_pipeline):
    directory = create_project(pair=["en-fr", "en-xx"])
    for split in ("train", "valid", "test"):
        english = (directory / f"corpus/{split}.en").read_text()
        (directory / f"corpus/{split}.xx").write_text(english.upper())
    metrics, _ = run_pipeline(directory)
    translator = Translator.load(directory / "work/serving/en-fr_en-xx")
    assert translator.translate(["He has a red bag."], to="fr")[0].startswith("Il")
    assert translator.translate(["He has a red bag."], to="xx")[0].startswith("HE")

    scores = {pair: splits["valid"]["bleu"] for pair, splits in metrics["pairs"].items()}
    metrics, executed = run_pipeline(directory, **{"gate.min_bleu": sum(scores.values()) / 2})
    assert executed == ["Evaluator", "Pusher", "Reporter"]
    assert [reason[:5] for reason in metrics["objections"]] == [min(scores, key=scores.get)]

import pytest

from backwords.pipeline.commands.demo_corpus import write_demo_corpus


@pytest.fixture(scope="session")
def phrases(tmp_path_factory):
    """3,000 English-French sentence pairs of the demo corpus."""
    directory = tmp_path_factory.mktemp("phrases")
    write_demo_corpus(directory, 3000)
    sources = (directory / "train.en").read_text("utf-8").splitlines()
    targets = (directory / "train.fr").read_text("utf-8").splitlines()
    return list(zip(sources, targets, strict=True))

"""Quick checks of the corpora, which run before the slow import of TFX."""

from backwords.components.corpora import list_unread_files, read_corpus
from backwords.components.corpora.discovery import NAMED_CORPORA
from backwords.components.settings import CORPUS_ROLES, Corpora, split_language_pair
from backwords.trainer.utils.errors import InputError


def check_corpora(corpora: Corpora) -> list[str]:
    """Read the first block of each of `corpora`, and return a message for each file not read.

    Raise InputError if that fails, or if two language pairs would read the same text.
    """
    messages: list[str] = []
    for role in CORPUS_ROLES:
        language_pairs_by_text: dict[tuple[str, ...], str] = {}
        for language_pair, path in corpora.list_paths(role):
            if path in NAMED_CORPORA:
                continue
            languages = split_language_pair(language_pair)
            block = next(read_corpus(path, languages, corpora.data.encoding), None)
            messages += list_unread_files(path, languages, corpora.data.encoding)
            if block is None or not block.sources:
                continue
            text = (*block.sources, *block.targets)
            first_pair = language_pairs_by_text.setdefault(text, language_pair)
            if first_pair != language_pair:
                raise InputError(
                    f"{path} yields the same text for {first_pair} and {language_pair}. Add a "
                    "header that names its languages, or put {pair} in its path and create a file "
                    "for each language pair."
                )
    return list(dict.fromkeys(messages))

"""Generates an English-French corpus from a small grammar, so that the demo needs no download."""

import random
import re
from pathlib import Path
from typing import NamedTuple

from backwords.trainer.utils.ownership import check_replaceable

HELD_OUT_PAIR_COUNT = 300
MAX_PAIR_COUNT = 50_000  # far fewer than the grammar generates, so that sampling terminates


class Noun(NamedTuple):
    """The forms of a noun in both languages, and its French gender."""

    english: str
    english_plural: str
    french: str
    french_plural: str
    feminine: bool


class Phrase(NamedTuple):
    """A noun phrase or pronoun, with the features that govern agreement."""

    english: str
    french: str
    feminine: bool = False
    plural: bool = False
    person: int = 3


def _parse_nouns(masculine: str, feminine: str) -> dict[str, Noun]:
    """Parse `english=french` entries; an irregular plural follows its singular after a slash."""
    nouns = {}
    for entries, is_feminine in ((masculine, False), (feminine, True)):
        for entry in entries.split():
            english_entry, french_entry = entry.split("=")
            noun = Noun(*_parse_forms(english_entry), *_parse_forms(french_entry), is_feminine)
            nouns[noun.english] = noun
    return nouns


def _parse_forms(entry: str) -> tuple[str, str]:
    singular, _, plural = entry.partition("/")
    return singular, plural or f"{singular}s"


PEOPLE = _parse_nouns(
    "boy=garçon man/men=homme child/children=enfant brother=frère uncle=oncle",
    "girl=fille woman/women=femme sister=sœur actress/actresses=actrice",
)
RELATIVES = {"child", "brother", "uncle", "sister"}
THINGS = _parse_nouns(
    "book=livre bag=sac pen=stylo bicycle=vélo hat=chapeau/chapeaux boat=bateau/bateaux "
    "computer=ordinateur umbrella=parapluie",
    "car=voiture house=maison table=table chair=chaise shirt=chemise plate=assiette "
    "scarf/scarves=écharpe",
)
PRONOUNS = {
    "I": Phrase("I", "je", person=1),
    "he": Phrase("he", "il"),
    "she": Phrase("she", "elle", feminine=True),
    "we": Phrase("we", "nous", plural=True, person=1),
    "you": Phrase("you", "vous", plural=True, person=2),
}
NUMBERS = {"two": "deux", "three": "trois", "four": "quatre", "five": "cinq", "ten": "dix"}
# Masculine, feminine, the same two before a vowel, and plural. Elision is applied later.
DETERMINERS = {
    "the": ("le", "la", "le", "la", "les"),
    "a": ("un", "une", "un", "une", "des"),
    "my": ("mon", "ma", "mon", "mon", "mes"),
    "this": ("ce", "cette", "cet", "cette", "ces"),
}
# Masculine, feminine, and their plurals.
ADJECTIVES = {
    "small": "petit petite petits petites",
    "big": "grand grande grands grandes",
    "pretty": "joli jolie jolis jolies",
    "old": "vieux vieille vieux vieilles",
    "red": "rouge rouge rouges rouges",
    "green": "vert verte verts vertes",
    "black": "noir noire noirs noires",
    "white": "blanc blanche blancs blanches",
    "blue": "bleu bleue bleus bleues",
    "happy": "heureux heureuse heureux heureuses",
    "tired": "fatigué fatiguée fatigués fatiguées",
    "sad": "triste triste tristes tristes",
}
PRENOMINAL_ADJECTIVES = ("small", "big", "pretty", "old")
THING_ADJECTIVES = (*PRENOMINAL_ADJECTIVES, "red", "green", "black", "white", "blue")
PERSON_ADJECTIVES = ("happy", "tired", "sad")
# The English third person, then the forms for je, il, nous, vous and ils.
VERBS = {
    "have": "has ai a avons avez ont",
    "want": "wants veux veut voulons voulez veulent",
    "see": "sees vois voit voyons voyez voient",
    "buy": "buys achète achète achetons achetez achètent",
    "sell": "sells vends vend vendons vendez vendent",
    "like": "likes aime aime aimons aimez aiment",
}
VOWEL_PATTERN = "[aeiouéèh]"  # every h in this vocabulary is mute


def write_demo_corpus(output_directory: Path, pair_count: int = 12000, seed: int = 0) -> None:
    """Write train, valid and test files in English and French into `output_directory`.

    The training split has `pair_count` pairs, and each other split HELD_OUT_PAIR_COUNT. The pairs
    depend only on `seed`, and no source occurs twice.
    """
    if not 0 <= pair_count <= MAX_PAIR_COUNT:
        raise ValueError(f"pair_count={pair_count} must be from 0 to at most {MAX_PAIR_COUNT}.")
    rng = random.Random(seed)
    translations: dict[str, str] = {}
    while len(translations) < pair_count + 2 * HELD_OUT_PAIR_COUNT:
        english, french = _sample_pair(rng)
        translations[english] = french
    # Short sentences are exhausted first, so the sampling order would give biased splits.
    sources = list(translations)
    rng.shuffle(sources)
    sources_by_split = {
        "valid": sources[:HELD_OUT_PAIR_COUNT],
        "test": sources[HELD_OUT_PAIR_COUNT : 2 * HELD_OUT_PAIR_COUNT],
        "train": sources[2 * HELD_OUT_PAIR_COUNT :],
    }
    contents = {}
    for split, split_sources in sources_by_split.items():
        split_targets = [translations[source] for source in split_sources]
        for language, lines in (("en", split_sources), ("fr", split_targets)):
            text = "".join(f"{line}\n" for line in lines)
            contents[output_directory / f"{split}.{language}"] = text.encode()
    for path, content in contents.items():
        check_replaceable(str(path), content.startswith)  # a killed write leaves a prefix
    output_directory.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)


def build_noun_phrase(
    determiner: str, noun: str, adjective: str = "", plural: bool = False
) -> Phrase:
    """Return the phrase of the English `determiner`, optional `adjective` and `noun`.

    `determiner` is a key of DETERMINERS or NUMBERS. A number implies `plural`.
    """
    entry = (PEOPLE | THINGS)[noun]
    plural = plural or determiner in NUMBERS
    english = f"{adjective} {entry.english_plural if plural else entry.english}".strip()
    french = entry.french_plural if plural else entry.french
    if adjective:
        form = _inflect_adjective(adjective, entry.feminine, plural)
        if form == "vieux" and not plural and re.match(VOWEL_PATTERN, french):
            form = "vieil"
        french = f"{form} {french}" if adjective in PRENOMINAL_ADJECTIVES else f"{french} {form}"

    if determiner in NUMBERS:
        article = NUMBERS[determiner]
    elif plural:
        article = DETERMINERS[determiner][-1]
        if article == "des" and adjective in PRENOMINAL_ADJECTIVES:
            article = "de"
        determiner = {"this": "these", "a": ""}.get(determiner, determiner)
    else:
        precedes_vowel = bool(re.match(VOWEL_PATTERN, french))
        article = DETERMINERS[determiner][entry.feminine + 2 * precedes_vowel]
        if determiner == "a" and english[0] in "aeiou":
            determiner = "an"
    return Phrase(
        english=f"{determiner} {english}".strip(),
        french=f"{article} {french}",
        feminine=entry.feminine,
        plural=plural,
    )


def build_transitive_pair(
    subject: Phrase, verb: str, direct_object: Phrase, negative: bool = False
) -> tuple[str, str]:
    """Return the English and French sentences of `subject`, `verb` and `direct_object`.

    An example with `negative` is "She does not have a car."
    """
    english_third_person, *french_forms = VERBS[verb].split()
    is_third_singular = subject.person == 3 and not subject.plural
    french_verb = french_forms[subject.person + 1 if subject.plural else is_third_singular]
    if negative:
        english_verb = f"{'does' if is_third_singular else 'do'} not {verb}"
        french_object = re.sub("^(un|une|des) ", "de ", direct_object.french)
        french_predicate = f"ne {french_verb} pas {french_object}"
    else:
        english_verb = english_third_person if is_third_singular else verb
        french_predicate = f"{french_verb} {direct_object.french}"
    return _format_sentences(
        f"{subject.english} {english_verb} {direct_object.english}",
        f"{subject.french} {french_predicate}",
    )


def build_copular_pair(subject: Phrase, adjective: str, negative: bool = False) -> tuple[str, str]:
    """Return the English and French sentences that apply `adjective` to a third-person `subject`.

    An example with `negative` is "These houses are not white."
    """
    english_verb = "are" if subject.plural else "is"
    french_verb = "sont" if subject.plural else "est"
    if negative:
        english_verb = f"{english_verb} not"
        french_verb = f"ne {french_verb} pas"
    french_adjective = _inflect_adjective(adjective, subject.feminine, subject.plural)
    return _format_sentences(
        f"{subject.english} {english_verb} {adjective}",
        f"{subject.french} {french_verb} {french_adjective}",
    )


def _inflect_adjective(adjective: str, feminine: bool, plural: bool) -> str:
    return ADJECTIVES[adjective].split()[feminine + 2 * plural]


def _format_sentences(english: str, french: str) -> tuple[str, str]:
    """Apply French elision, then capitalize and punctuate both sentences."""
    french = re.sub(rf"\b(?:([jnld])e|(l)a) (?={VOWEL_PATTERN})", r"\1\2'", french)
    return f"{english[0].upper()}{english[1:]}.", f"{french[0].upper()}{french[1:]}."


def _sample_person(rng: random.Random) -> Phrase:
    noun = rng.choice(list(PEOPLE))
    # "Ma fille" and "ma femme" would mean a daughter and a wife.
    determiner = "my" if noun in RELATIVES else rng.choice(["the", "this"])
    return build_noun_phrase(determiner, noun, plural=rng.random() < 0.4)


def _sample_pair(rng: random.Random) -> tuple[str, str]:
    negative = rng.random() < 0.3
    plural = rng.random() < 0.35
    noun = rng.choice(list(THINGS))
    definite_determiner = rng.choice(["the", "my", "this"])
    template_draw = rng.random()
    if template_draw < 0.03:
        return build_copular_pair(_sample_person(rng), rng.choice(PERSON_ADJECTIVES), negative)
    if template_draw < 0.2:
        predicate_adjective = rng.choice(THING_ADJECTIVES)
        adjective = ""
        if predicate_adjective not in PRENOMINAL_ADJECTIVES:
            adjective = rng.choice(["", *PRENOMINAL_ADJECTIVES])
        subject = build_noun_phrase(definite_determiner, noun, adjective, plural=plural)
        return build_copular_pair(subject, predicate_adjective, negative)

    subject = rng.choice(list(PRONOUNS.values())) if template_draw < 0.65 else _sample_person(rng)
    verb = rng.choice(list(VERBS))
    determiners = [definite_determiner]
    if verb != "like":  # a generic object of "aimer" takes "les", where English has no article
        determiners += ["a"] if negative else ["a", rng.choice(list(NUMBERS))]
    adjective = rng.choice(THING_ADJECTIVES) if rng.random() < 0.6 else ""
    direct_object = build_noun_phrase(rng.choice(determiners), noun, adjective, plural=plural)
    return build_transitive_pair(subject, verb, direct_object, negative=negative)

"""The commands that run a model: translate, score, align, rescore, embed and evaluate."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeVar

import click

from backwords.pipeline.startup import import_tensorflow_quietly
from backwords.trainer.utils.errors import InputError

if TYPE_CHECKING:
    from backwords.components.settings import Corpora
    from backwords.serving import TranslationFlag, Translator
    from backwords.serving.settings import LineStatus
    from backwords.serving.translator import Alignment, Score

MODEL_ARGUMENT = click.argument("model")
TO_OPTION = click.option("--to", metavar="LANG", help="Target language, if the model has several.")
BEAM_OPTION = click.option(
    "--beam", type=click.IntRange(1), metavar="N", help="Beam size. Default: the model's."
)
INPUT_FILE = click.Path(exists=True, dir_okay=False)
PairResult = TypeVar("PairResult", "Score", "Alignment")


class InferenceSession:
    """A loaded `translator`, which reports each line that it rejects on the stream `terminal`."""

    def __init__(self, translator: "Translator", terminal: TextIO) -> None:
        self.translator = translator
        self.terminal = terminal
        self.rejected_count = 0

    def report_status(self, line_number: int, status: "LineStatus") -> None:
        """Print and count an error for the 1-based `line_number`, unless `status` is OK."""
        if status:
            self.rejected_count += 1
            reason = self.translator.explain(status)
            print(f"error: line {line_number} was rejected: {reason}.", file=self.terminal)

    def report_flags(self, line_number: int, flags: "TranslationFlag") -> None:
        """Print a warning for the 1-based `line_number` if its translation has `flags`."""
        if flags:
            names = ", ".join(str(flag.name).lower() for flag in flags)
            print(f"warning: line {line_number} is flagged: {names}.", file=self.terminal)

    def map_file_pair(
        self, process_block: Callable[..., list[PairResult]], source_path: str, target_path: str
    ) -> Iterator[PairResult]:
        """Yield a result for each pair of lines in `source_path` and `target_path`.

        `process_block(sources, targets)` returns the results of one block of lines.
        """
        from backwords.components.corpora import read_file_pair

        line_number = 0
        for block in read_file_pair(source_path, target_path):
            for result in process_block(*block):
                line_number += 1
                self.report_status(line_number, result.status)
                yield result


@contextmanager
def open_session(model: str) -> Iterator[InferenceSession]:
    """Yield a session of `model`, then exit with status 1 if it has rejected any line."""
    with import_tensorflow_quietly() as terminal:
        from backwords.serving import Translator

        session = InferenceSession(Translator.load(model), terminal)
        yield session
    if session.rejected_count:
        sys.exit(1)


@click.command()
@MODEL_ARGUMENT
@BEAM_OPTION
@click.option(
    "--nbest", type=click.IntRange(1), metavar="N", help="Print n-best lists in Moses' format."
)
@TO_OPTION
def translate(model: str, beam: int | None, nbest: int | None, to: str | None) -> None:
    """Translate standard input, line by line.

    MODEL is a work directory, a TF Serving base path, one version in it, or grpc://HOST:PORT/NAME.
    """
    from backwords.pipeline.commands.streams import read_line_batches, strip_file_markers
    from backwords.serving.rescoring.nbest_format import format_hypothesis

    with open_session(model) as session:
        from backwords.serving.translator import Hypothesis

        translator = session.translator
        translator.language(to)  # reject an invalid --to before waiting for input
        empty_hypothesis = Hypothesis(text="", score=0.0, total=0.0)
        for first_line_number, lines in read_line_batches(sys.stdin.buffer):
            lines = strip_file_markers(lines, first_line_number)
            if nbest:
                nbest_lists = translator.nbest(lines, nbest, beam=beam, to=to)
                for line_number, nbest_list in enumerate(nbest_lists, first_line_number):
                    session.report_status(line_number, nbest_list.status)
                    if nbest_list.hypotheses:
                        session.report_flags(line_number, nbest_list.hypotheses[0].flags)
                    for hypothesis in nbest_list.hypotheses or [empty_hypothesis]:
                        print(format_hypothesis(line_number - 1, *hypothesis))
            else:
                translations = translator.translations(lines, beam, to)
                for line_number, translation in enumerate(translations, first_line_number):
                    session.report_status(line_number, translation.status)
                    session.report_flags(line_number, translation.flags)
                    print(translation.text)
            sys.stdout.flush()


@click.command()
@MODEL_ARGUMENT
@click.argument("source", type=INPUT_FILE)
@click.argument("target", type=INPUT_FILE)
@TO_OPTION
def score(model: str, source: str, target: str, to: str | None) -> None:
    """Print the log probability of each line of TARGET, given that line of SOURCE."""
    with open_session(model) as session:
        score_block = partial(session.translator.score, to=to)
        for result in session.map_file_pair(score_block, source, target):
            print("" if result.status else f"{result.log_prob:.4f}")


@click.command()
@MODEL_ARGUMENT
@click.argument("source", type=INPUT_FILE)
@click.argument("target", type=INPUT_FILE)
@TO_OPTION
def align(model: str, source: str, target: str, to: str | None) -> None:
    """Print the tokens of each line of SOURCE and TARGET, and their alignment, as in `0-0 2-1`.

    The three columns are separated by tabs. The model must have attention.
    """
    with open_session(model) as session:
        align_block = partial(session.translator.align, to=to)
        for alignment in session.map_file_pair(align_block, source, target):
            links = " ".join(
                f"{source_index}-{target_index}"
                for target_index, source_index in enumerate(alignment.places)
            )
            print(_join_tokens(alignment.source), _join_tokens(alignment.target), links, sep="\t")


def _join_tokens(tokens: Sequence[str]) -> str:
    # A placeholder is one token even if it contains spaces, so those become no-break spaces.
    return " ".join(token.replace(" ", "\u00a0") for token in tokens)


@click.command()
@MODEL_ARGUMENT
@click.argument("source", type=INPUT_FILE)
@click.argument("nbest", type=INPUT_FILE)
@click.option(
    "--weight", type=click.FloatRange(0, 1), help="Weight of the model's score. Default: 0.5."
)
@click.option(
    "--tune",
    type=(INPUT_FILE, INPUT_FILE, INPUT_FILE),
    metavar="SOURCE NBEST REFERENCE",
    help="Tune the weight on this development set.",
)
@click.option(
    "--list", "print_lists", is_flag=True, help="Print every entry, with the model's score added."
)
@click.option(
    "--reference", type=INPUT_FILE, help="Report BLEU before and after rescoring, and oracle BLEU."
)
@TO_OPTION
def rescore(
    model: str,
    source: str,
    nbest: str,
    weight: float | None,
    tune: tuple[str, str, str] | None,
    print_lists: bool,
    reference: str | None,
    to: str | None,
) -> None:
    """Print the best entry of each list in NBEST, by a weighted mean of its score and MODEL's."""
    if tune and weight is not None:
        raise InputError("Pass --weight or --tune, not both.")
    with open_session(model) as session:
        from backwords.components.corpora import read_file_lines
        from backwords.serving.rescoring import rescorer
        from backwords.serving.rescoring.nbest_format import read_nbest_lists

        def score_lists(source_path: str, nbest_path: str) -> Iterator[rescorer.RescoredList]:
            nbest_lists = read_nbest_lists(
                sources=read_file_lines(source_path),
                nbest_lines=read_file_lines(nbest_path),
                source_name=source_path,
                nbest_name=nbest_path,
            )
            return rescorer.score_nbest_lists(session.translator, nbest_lists, to)

        language = session.translator.language(to)
        if tune:
            tuning_source, tuning_nbest, tuning_reference = tune
            weight = rescorer.tune_weight(
                rescored_lists=score_lists(tuning_source, tuning_nbest),
                references=read_file_lines(tuning_reference),
                reference_name=tuning_reference,
                language=language,
            )
            print(f"weight {weight:.2f}", file=session.terminal)
        elif weight is None:
            weight = rescorer.DEFAULT_WEIGHT

        comparison = None
        if reference:
            comparison = rescorer.BleuComparison(read_file_lines(reference), reference, language)
        for rescored in score_lists(source, nbest):
            session.report_status(rescored.nbest.sentence_index + 1, rescored.status)
            if print_lists:
                for line in rescored.format_lines(weight):
                    print(line)
            else:
                print(rescored.select_best_text(weight))
            if comparison:
                comparison.add_list(rescored, weight)
        if comparison:
            print(comparison.format_summary(), file=session.terminal)


@click.command()
@MODEL_ARGUMENT
@click.option(
    "--output",
    required=True,
    type=click.Path(dir_okay=False),
    metavar="FILE.npy",
    help="Output file, with one row for each line.",
)
def embed(model: str, output: str) -> None:
    """Write the sentence vector of each line of standard input."""
    from backwords.pipeline.commands.streams import check_output_path, read_line_batches, save_rows

    check_output_path(output, sys.stdin.fileno())
    with open_session(model) as session:
        translator = session.translator
        blocks = (
            translator.embed(lines, first_line_number)
            for first_line_number, lines in read_line_batches(sys.stdin.buffer)
        )
        save_rows(output, blocks, column_count=translator.embed([]).shape[1])


@click.command()
@MODEL_ARGUMENT
@click.argument("corpus")
@click.option("--pair", metavar="en-fr", help="Language pair. Default: each pair of the model.")
@BEAM_OPTION
@click.option("--encoding", default="utf-8", help="Text encoding of CORPUS. Default: utf-8.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
def evaluate(
    model: str, corpus: str, pair: str | None, beam: int | None, encoding: str, as_json: bool
) -> None:
    """Translate CORPUS, and print BLEU, chrF and perplexity."""
    from backwords.pipeline.runners.summary import format_scores

    with open_session(model) as session:
        from backwords.components.ingestion.splits import read_evaluation_set
        from backwords.components.settings import split_language_pair
        from backwords.serving.evaluation.metrics import evaluate_translator

        pairs = [pair] if pair else session.translator.metadata.pairs
        scores_by_pair = {}
        for language_pair, path in _create_test_corpora(corpus, pairs, encoding).list_paths("test"):
            test_set = read_evaluation_set(path, language_pair, encoding)
            _, target_language = split_language_pair(language_pair)
            result = evaluate_translator(
                session.translator,
                sources=test_set["source"].to_pylist(),
                references=test_set["target"].to_pylist(),
                language=target_language,
                beam=beam,
            )
            scores_by_pair[language_pair] = result.scores
    if as_json:
        json_object = {name: scores.model_dump() for name, scores in scores_by_pair.items()}
        print(json.dumps(json_object, indent=1))
    else:
        for language_pair, scores in scores_by_pair.items():
            print(f"{language_pair}  {format_scores(scores)}\n{scores.signature}")


def _create_test_corpora(corpus: str, pairs: list[str], encoding: str) -> "Corpora":
    """Return `corpus` as the test set of `pairs`, or raise InputError for an invalid option."""
    from pydantic import ValidationError

    from backwords.components.settings import Corpora
    from backwords.pipeline.config.loader import convert_validation_error, resolve_path
    from backwords.pipeline.config.schema import validate_language_pairs

    data_settings = {"test": resolve_path(corpus, Path.cwd()), "encoding": encoding}
    try:
        return Corpora(pairs=validate_language_pairs(pairs), data=data_settings)
    except ValidationError as error:
        raise convert_validation_error(error) from None
    except ValueError as error:
        raise InputError(f"--pair cannot be {', '.join(pairs)}: {error}.") from None


COMMANDS = [translate, score, align, rescore, embed, evaluate]

"""Loads a config from its layers: a preset, then a YAML file, then command-line overrides."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from backwords.components.corpora.discovery import NAMED_CORPORA
from backwords.pipeline.config.credentials import (
    INVALID_URL_MESSAGE,
    MASK,
    parse_database_url,
    redact_key,
    redact_passwords,
)
from backwords.pipeline.config.presets import PRESETS
from backwords.pipeline.config.schema import (
    CONFIG_FORMAT_VERSION,
    DEFAULT_PRESET,
    DEFAULT_WORKDIR,
    Config,
)
from backwords.trainer.utils.errors import InputError, check_format_version
from backwords.trainer.utils.file_io import is_remote_path

FlatSettings = dict[str, Any]  # values by dotted key, such as "model.layers"

PATH_KEYS = ("workdir", "data.train", "data.valid", "data.test", "gate.regression_sets")
# Non-ASCII whitespace in an indent, or after a key or a dash. Text copied from a web page often
# contains it, and YAML reads it as part of a word.
UNICODE_SPACE_PATTERN = re.compile(r"^ *(?:- *)?(?:[\w.]+: *)?[^\S \t\r\n]", re.MULTILINE)
# A quotation in a YAML error. Group 1 is safe to show: a token's name, punctuation or an escape.
QUOTATION_PATTERN = re.compile(r"""('(?:<[a-z ]+>|\W|\\\w+)'(?=[, ]|$))|(?<!\w)['"].*""")


def load_config(
    config_path: str | os.PathLike[str] | None = None, overrides: Mapping[str, Any] | None = None
) -> Config:
    """Return the config in the YAML file at `config_path`, with `overrides` applied.

    Keys may be nested or dotted. A relative path in the file is resolved against the file's
    directory, and one in `overrides` against the current directory. An unknown key or an invalid
    value raises InputError.
    """
    settings: FlatSettings = {"workdir": DEFAULT_WORKDIR}
    config_directory = Path.cwd()
    if config_path:
        settings |= _read_config_file(Path(config_path))
        config_directory = Path(config_path).absolute().parent
    settings = _resolve_path_settings(settings, config_directory)
    settings |= _resolve_path_settings(_flatten_settings(overrides or {}), Path.cwd())
    _check_keys(settings)

    preset = _get_preset(str(settings.get("preset", DEFAULT_PRESET)))
    config = _validate_settings(preset | settings)
    if config.metadata.url:
        parse_database_url(config.metadata.url)
    return _add_named_corpus_splits(config)


def check_required_settings(config: Config) -> None:
    """Raise InputError unless `config` has a language pair and a training corpus."""
    if not config.pair:
        raise InputError("No language pair is set. Pass --pair, as in --pair en-fr, or set `pair`.")
    if not config.data.train:
        raise InputError(
            "No corpus is set. Pass --train, as in --train data/train, or set `data.train`."
        )


def parse_assignments(assignments: Sequence[str]) -> FlatSettings:
    """Return the settings in `assignments`, each of the form KEY=VALUE with a YAML value."""
    settings = {}
    for assignment in assignments:
        key, separator, value_text = assignment.partition("=")
        if not separator:
            raise InputError(f"`{redact_key(assignment)}` is not KEY=VALUE, as in model.layers=2.")
        key = key.strip()
        settings[key] = _parse_yaml(value_text, origin=f"The value of `{redact_key(key)}`")
    return settings


def iterate_fields(
    section: type[BaseModel] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key, which starts with `prefix`, and field of each setting in `section`."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from iterate_fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _resolve_path_settings(settings: FlatSettings, base_directory: Path) -> FlatSettings:
    return {
        key: resolve_path(value, base_directory) if key in PATH_KEYS else value
        for key, value in settings.items()
    }


def resolve_path(value: Any, base_directory: Path) -> Any:
    """Return the path, or list of paths, in `value` resolved against `base_directory`.

    A URL or the name of a corpus is returned unchanged.
    """
    if isinstance(value, list):
        return [resolve_path(item, base_directory) for item in value]
    # Validation reports a value that is not a path.
    if not isinstance(value, str) or not value or is_remote_path(value) or value in NAMED_CORPORA:
        return value
    return os.path.abspath(base_directory / os.path.expanduser(value))


def _read_config_file(path: Path) -> FlatSettings:
    if not path.is_file():
        raise InputError(
            f"There is no config file {redact_passwords(str(path))}. "
            "`backwords init DIR` writes one."
        )
    content = _parse_yaml(path.read_bytes(), origin=str(path)) or {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must contain `key: value` lines, as in `pair: en-fr`.")
    if isinstance(content.get("format"), int):
        check_format_version(str(path), content["format"], CONFIG_FORMAT_VERSION)
    return _flatten_settings(content)


class _StrictLoader(yaml.SafeLoader):
    """Rejects two mistakes that PyYAML accepts: non-ASCII whitespace and duplicate keys."""

    def check_printable(self, data: str) -> None:
        super().check_printable(data)
        if match := UNICODE_SPACE_PATTERN.search(data):
            line_index = data.count("\n", 0, match.end())
            mark = yaml.Mark(name="", index=0, line=line_index, column=0, buffer=None, pointer=0)
            problem = (
                f"it has a no-break or other non-ASCII space, {match[0][-1]!r}, "
                "where a plain space is required"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        # PyYAML would let a second `training:` silently replace the first.
        seen_keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"`{redact_key(key)}` is set twice", problem_mark=key_node.start_mark
                )
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    """Return the value of the YAML document `text`. Error messages start with `origin`."""
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _redact_quotations(str(error.problem))
        raise InputError(f"{origin}, line {line_number}, is not valid YAML: {problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:  # such as 2024-13-01, which YAML parses as a date
        problem = _redact_quotations(str(error))
        raise InputError(f"{origin} has a value that needs quotes around it: {problem}.") from None


def _redact_quotations(problem: str) -> str:
    # YAML parses a password that starts with "*" or "!" as an alias or a tag, and quotes it.
    return QUOTATION_PATTERN.sub(lambda match: match[1] or MASK, problem)


def _flatten_settings(nested: Mapping[str, Any], prefix: str = "") -> FlatSettings:
    section_names = {key.partition(".")[0] for key, _ in iterate_fields() if "." in key}
    settings: FlatSettings = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict):
            entries = _flatten_settings(value, f"{key}.")
        elif key not in section_names:
            entries = {key: value}
        elif value is None:  # a section whose lines are all commented out
            continue
        else:
            raise InputError(f"`{key}` is a section, and needs indented `key: value` lines.")
        if duplicate_keys := settings.keys() & entries.keys():
            raise InputError(
                f"`{redact_key(min(duplicate_keys))}` is set twice, as a dotted key and in its "
                "section. Remove one."
            )
        settings |= entries
    return settings


def _nest_settings(settings: FlatSettings) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *section_names, name = key.split(".")
        section = nested
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[name] = value
    return nested


def _check_keys(settings: FlatSettings) -> None:
    valid_keys = [key for key, _ in iterate_fields()]
    for key, value in settings.items():
        if key in valid_keys:
            continue
        # Inside braces, YAML parses whatever follows a comma in a password as a key with no value.
        if key.startswith("metadata.") and value is None:
            raise InputError(INVALID_URL_MESSAGE)
        raise InputError(
            f"There is no setting `{redact_key(key)}`. "
            f"The nearest is `{_find_nearest_key(key, valid_keys)}`."
        )


def _find_nearest_key(key: str, valid_keys: list[str]) -> str:
    name = key.rpartition(".")[2]
    same_name_keys = [valid_key for valid_key in valid_keys if valid_key.rpartition(".")[2] == name]
    return difflib.get_close_matches(key.lower(), same_name_keys or valid_keys, n=1, cutoff=0)[0]


def _get_preset(name: str) -> FlatSettings:
    if name not in PRESETS:
        raise InputError(
            f"There is no preset `{redact_passwords(name)}`. The presets are {', '.join(PRESETS)}."
        )
    return _flatten_settings(PRESETS[name])


def _validate_settings(settings: FlatSettings) -> Config:
    try:
        return Config(**_nest_settings(settings))
    except ValidationError as error:
        raise convert_validation_error(error) from None


def convert_validation_error(error: ValidationError) -> InputError:
    """Return an InputError that names the first invalid key in `error`, without any password."""
    details = error.errors()[0]
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    if key == "metadata.url":
        return InputError(INVALID_URL_MESSAGE)
    if details["input"] is None:
        return InputError(f"`{key}` has no value. Set one, or remove the line.")
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    value = redact_passwords(repr(details["input"]))
    return InputError(f"`{key}` cannot be {value}: {reason}.")


def _add_named_corpus_splits(config: Config) -> Config:
    """Default `data.valid` and `data.test` to the splits of the first named training corpus."""
    corpus_name = next((corpus for corpus in config.data.train if corpus in NAMED_CORPORA), None)
    default_splits = {
        split: f"{corpus_name}:{split}"
        for split in ("valid", "test")
        if f"{corpus_name}:{split}" in NAMED_CORPORA and not getattr(config.data, split)
    }
    return config.model_copy(update={"data": config.data.model_copy(update=default_splits)})

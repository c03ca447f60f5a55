"""Prints settings.md from the config's types."""

import json
from typing import Literal, get_args, get_origin

from backwords.pipeline.config.loader import fields, load_config


def reference() -> str:
    paper = load_config(None, {"preset": "paper"}).model_dump()
    lines = [
        "# Settings",
        "",
        "Give a key in `backwords.yaml`, or as `--set KEY=VALUE`. This page is generated.",
        "",
        "| key | default | in `paper` | meaning |",
        "| --- | --- | --- | --- |",
    ]
    for key, field in fields():
        section, _, name = key.rpartition(".")
        own = paper[section][name] if section else field.default
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        meaning = f"{field.description}" + (f" One of {', '.join(choices)}." if choices else "")
        changed = "" if own == field.default else _shown(own)
        lines.append(f"| `{key}` | {_shown(field.default)} | {changed} | {meaning} |")
    return "\n".join(lines)


def _shown(value: object) -> str:
    return "`" + json.dumps(value).strip('"') + "`"


if __name__ == "__main__":
    print(reference())

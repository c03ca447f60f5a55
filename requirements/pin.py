"""Writes pinned/, which the package declares, since pip backtracks on loose requirements."""

import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REQUIREMENTS_DIRECTORY = Path(__file__).parent
PYTHON_VERSIONS = ("3.11", "3.12", "3.13")
GROUPS = sorted(path.stem for path in REQUIREMENTS_DIRECTORY.glob("*.in"))


def resolve_pins(python_version: str, groups: list[str], constraints: set[str]) -> set[str]:
    """Return the pins that satisfy `groups` and `constraints` on `python_version`."""
    with tempfile.NamedTemporaryFile("w") as constraints_file:
        print(*constraints, sep="\n", file=constraints_file, flush=True)
        command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
        command += ["--python-version", python_version]
        command += ["--python-platform", "x86_64-manylinux_2_39"]
        command += ["--constraint", constraints_file.name]
        command += [str(REQUIREMENTS_DIRECTORY / f"{group}.in") for group in groups]
        return set(subprocess.check_output(command, text=True).split())


def resolve_groups(python_version: str) -> dict[str, set[str]]:
    """Return each group's pins on `python_version`, such that all can be installed together."""
    joint_pins = resolve_pins(python_version, GROUPS, set())
    base_pins = resolve_pins(python_version, ["base"], joint_pins)
    pins_by_group = {"base": base_pins}
    for group in GROUPS:
        if group != "base":
            group_pins = resolve_pins(python_version, ["base", group], joint_pins)
            pins_by_group[group] = group_pins - base_pins
    return pins_by_group


def format_marker(python_version: str) -> str:
    """Return the environment marker of the pins for `python_version`."""
    # uv ignores our upper bound, so a later Python must fail on the newest pins, not skip them.
    operator = ">=" if python_version == PYTHON_VERSIONS[-1] else "=="
    return f'python_version {operator} "{python_version}"'


def main() -> None:
    """Resolve every group on every Python version, and write one file for each group."""
    with ThreadPoolExecutor() as executor:
        resolutions = list(executor.map(resolve_groups, PYTHON_VERSIONS))

    output_directory = REQUIREMENTS_DIRECTORY / "pinned"
    output_directory.mkdir(exist_ok=True)
    for group in GROUPS:
        versions_by_pin = defaultdict(list)
        for python_version, pins_by_group in zip(PYTHON_VERSIONS, resolutions, strict=True):
            for pin in pins_by_group[group]:
                versions_by_pin[pin].append(python_version)
        lines = ["# Written by requirements/pin.py."]
        for pin, versions in sorted(versions_by_pin.items()):
            markers = " or ".join(map(format_marker, versions))
            lines.append(pin if len(versions) == len(PYTHON_VERSIONS) else f"{pin}; {markers}")
        (output_directory / f"{group}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

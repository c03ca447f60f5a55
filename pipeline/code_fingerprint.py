"""Fingerprints a component's source files and libraries, which TFX's cache key does not cover."""

import hashlib
import importlib.metadata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import grimp

import backwords

PACKAGE_DIRECTORY = Path(backwords.__file__).parent
# Glob patterns of the files that a module reads or runs without importing them.
DATA_FILES: dict[str, Sequence[str]] = {
    "backwords.components.report.html_report": ["components/report/**/*.html"],
    "backwords.serving.export.servability": ["serving/export/load_check.py"],
}
# Maps an imported module to the distribution whose version can change a component's output.
DISTRIBUTION_NAMES = {
    "babel": "babel",
    "keras": "keras",
    "lxml": "lxml",
    "numpy": "numpy",
    "openpyxl": "openpyxl",
    "polib": "polib",
    "pyarrow": "pyarrow",
    "pycld2": "pycld2",
    "regex": "regex",
    "sacrebleu": "sacrebleu",
    "sacremoses": "sacremoses",
    "sentencepiece": "sentencepiece",
    "tensorflow": "tensorflow",
    "webencodings": "webencodings",
    "backwords.trainer.tokenizers.text_ops": "tensorflow-text",  # loads its ops by path
}


def compute_code_fingerprint(*module_names: str) -> str:
    """Return a hash of the source files and library versions that `module_names` depend on."""
    import_graph = _build_import_graph()
    dependencies = set(module_names)
    for module_name in module_names:
        dependencies |= import_graph.find_upstream_modules(module_name)

    fingerprint = hashlib.sha256()
    for module_name in sorted(dependencies):
        for path in _list_source_files(module_name):
            fingerprint.update(hashlib.sha256(path.read_bytes()).digest())
        if module_name in DISTRIBUTION_NAMES:
            fingerprint.update(importlib.metadata.version(DISTRIBUTION_NAMES[module_name]).encode())
    return fingerprint.hexdigest()[:20]


@cache
def _build_import_graph() -> grimp.ImportGraph:
    # grimp would otherwise write its cache into the user's current directory.
    return grimp.build_graph(backwords.__name__, include_external_packages=True, cache_dir=None)


def _list_source_files(module_name: str) -> list[Path]:
    """Return the module's own file and its data files, or nothing for an external module."""
    package_name, *relative_parts = module_name.split(".")
    if package_name != backwords.__name__:
        return []
    path = PACKAGE_DIRECTORY.joinpath(*relative_parts)
    paths = [path / "__init__.py" if path.is_dir() else path.with_suffix(".py")]
    for pattern in DATA_FILES.get(module_name, ()):
        paths += sorted(PACKAGE_DIRECTORY.glob(pattern))
    return paths

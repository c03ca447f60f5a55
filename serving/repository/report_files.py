"""The work directory's report.html and metrics.json, kept consistent with the served version.

A push or a rollback updates a report of any release in place, so these functions edit the page as
text and the metrics as a JSON object. `RunMetrics` in components/report is its typed form.
"""

import json
import os
import re
from typing import Any

from backwords.trainer.utils.ownership import (
    CHECKSUM_PREFIX,
    add_checksum,
    check_replaceable,
    has_checksum,
    has_valid_checksum,
    parse_json_object,
    read_generated,
)

REPORT_FILE = "report.html"
METRICS_FILE = "metrics.json"

_PAGE_CHECKSUM = re.compile(rf"<!-- {CHECKSUM_PREFIX}\w+ -->\n\Z")
_SERVING_STATUS = re.compile(r'<p id="serving-status">.*?</p>\s*')
_HEADLINE_TAG = '<dl class="headline">'
_ACCEPTED_HEADING = re.compile(r"<h2>Accepted[^<]*</h2>")
# Pages of 0.3.3 and earlier name the served version in the gate decision.
_LEGACY_SERVING_STATUS = re.compile(r"(?<=<p>Nothing was pushed\.) [\w ]+ (stays|is) in service\.")


def is_generated_page(content: bytes) -> bool:
    """Return whether `content` is a report.html of this or an earlier release."""
    if has_checksum(content):
        return has_valid_checksum(content)
    markers = ("· Backwords report</title>", "<small>Backwords report · model <code>")
    return all(marker.encode() in content for marker in markers)


def is_generated_metrics(content: bytes) -> bool:
    """Return whether `content` is a metrics.json of this or an earlier release."""
    if has_checksum(content):
        return has_valid_checksum(content)
    match parse_json_object(content):
        case {"identity": _, "judged_against": _, "origin": {"push": _, "observed": _}}:
            return True
    return False


def check_report_files(workdir: str) -> None:
    """Raise InputError if writing a report to `workdir` would overwrite a user's file."""
    check_replaceable(f"{workdir}/{REPORT_FILE}", is_generated_page)
    check_replaceable(f"{workdir}/{METRICS_FILE}", is_generated_metrics)


def read_report(workdir: str) -> tuple[str | None, dict[str, Any] | None]:
    """Return the page and the metrics in `workdir`, or None for a missing file or a user's."""
    page = read_generated(f"{workdir}/{REPORT_FILE}", is_generated_page)
    metrics = read_generated(f"{workdir}/{METRICS_FILE}", is_generated_metrics)
    return (page.decode() if page else None, json.loads(metrics) if metrics else None)


def get_model_name(metrics: dict[str, Any]) -> str:
    """Return the name of the model that `metrics` describes; a work directory may hold several."""
    origin = metrics["origin"]
    # Earlier releases recorded only the path artifacts/NAME/Pusher/pushed_model/EXECUTION.
    push_directory = origin["push"].partition("/Pusher/")[0]
    return origin.get("model_name") or os.path.basename(push_directory)


def set_serving_version(
    metrics: dict[str, Any], version: int | None, identity: str | None
) -> dict[str, Any]:
    """Return a copy of `metrics` that records the served `version` and its model `identity`."""
    updated_metrics = metrics | {"serving_version": version, "serving_identity": identity}
    if identity == metrics["identity"] and metrics["blessed"]:
        updated_metrics |= {"version": version, "held_for_approval": False}
    return updated_metrics


def format_metrics(metrics: dict[str, Any]) -> str:
    """Return `metrics` as the text of metrics.json, with a checksum as its last key."""
    fields = {key: value for key, value in metrics.items() if key != "checksum"}
    fields["checksum"] = CHECKSUM_PREFIX
    return add_checksum(json.dumps(fields, indent=1, ensure_ascii=False))


def format_page(page: str, metrics: dict[str, Any]) -> str:
    """Return `page` with a checksum, and with the served version that `metrics` records."""
    page = _PAGE_CHECKSUM.sub("", page)
    page = _SERVING_STATUS.sub("", page)
    page = _LEGACY_SERVING_STATUS.sub("", page)
    if metrics["version"] is not None:
        page = _ACCEPTED_HEADING.sub(
            f"<h2>Accepted: pushed as version {metrics['version']}</h2>", page
        )
    status = f'<p id="serving-status">{_format_serving_status(metrics)}</p>\n  '
    page = page.replace(_HEADLINE_TAG, status + _HEADLINE_TAG, 1)
    return add_checksum(f"{page}<!-- {CHECKSUM_PREFIX} -->\n")


def _format_serving_status(metrics: dict[str, Any]) -> str:
    version = metrics["serving_version"]
    if version is None:
        return "No model is served."
    if metrics["serving_identity"] == metrics["identity"]:
        return f"This model is served as version {version}."
    return f"Another model is served as version {version}."

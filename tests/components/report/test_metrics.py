import json
import tarfile
from pathlib import Path

from backwords.components.report.metrics import RunMetrics, select_reported_split

STORED_WORKDIR = Path(__file__).parents[2] / "stored" / "workdir-0.3.3.tar.xz"


def test_metrics_of_release_0_3_3_round_trip_with_the_same_keys(tmp_path):
    with tarfile.open(STORED_WORKDIR) as archive:
        content = archive.extractfile("work/metrics.json").read()
    (tmp_path / "metrics.json").write_bytes(content)
    expected = json.loads(content)
    expected["origin"]["model_name"] = None
    for splits in expected["pairs"].values():
        for scores in splits.values():
            scores["fault_counts"] = None
            if scores["in_service"]:
                scores["in_service"]["fault_counts"] = None
    expected |= {
        "held_for_approval": False,
        "gate_sets": [],
        "notes": [],
        "dropped_pairs_path": None,
        "serving_version": None,
        "serving_identity": None,
    }
    assert RunMetrics.load(str(tmp_path)).to_json_object() == expected


def test_reported_split_is_test_if_present_and_validation_otherwise():
    assert select_reported_split({"valid": 1, "test": 2}) == "test"
    assert select_reported_split({"valid": 1}) == "valid"

"""Times Eole's translator, in Eole's environment: `translate_eole.py JOB RESULT`."""

import json
import sys
import time
from pathlib import Path

from eole.config.run import PredictConfig
from eole.inference_engine import InferenceEnginePY


def main(job_path: str, result_path: str) -> None:
    """Translate the requests in `job_path`, and write the times and output to `result_path`."""
    job = json.loads(Path(job_path).read_text())
    engine = InferenceEnginePY(PredictConfig(**job["config"]))
    engine.predictor.report_score = False  # it would log a line for every request
    # oneDNN compiles a kernel for each new shape, and only the same text produces all of them.
    for lines in job["requests"]:
        engine.infer_list(lines)

    seconds = []
    translations = []
    for lines in job["requests"]:
        start_time = time.perf_counter()
        _, _, nbest_lists = engine.infer_list(lines)
        seconds.append(time.perf_counter() - start_time)
        if len(nbest_lists) != len(lines):
            sys.exit(f"{len(lines)} lines gave {len(nbest_lists)} translations. Is a line empty?")
        translations += [hypotheses[0] for hypotheses in nbest_lists]

    peak_mb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    result = {"seconds": seconds, "translations": translations, "peak_mb": peak_mb}
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])

import inspect

import pytest
from tfx.orchestration.local import local_dag_runner
from tfx.orchestration.portable import launcher

from backwords.pipeline.runners import progress


@pytest.mark.parametrize(
    ("tfx_module", "log_format"),
    [
        (local_dag_runner, progress.COMPONENT_STARTED_FORMAT),
        (local_dag_runner, progress.COMPONENT_FINISHED_FORMAT),
        (launcher, progress.CACHE_HIT_FORMAT),
    ],
    ids=["started", "finished", "cached"],
)
def test_installed_tfx_logs_with_expected_format(tfx_module, log_format):
    assert f"logging.info({log_format!r}" in inspect.getsource(tfx_module)

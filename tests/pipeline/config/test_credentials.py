import pytest

from backwords.pipeline.config.credentials import redact_passwords


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:a b/c@d@mirror/file failed", "https://me:***@mirror/file failed"),
        ("/work/mysql:/tfx:hunter2@db/runs", "/work/mysql:/tfx:***@db/runs"),
        ("argument (tfx:hunter2@db)", "argument (tfx:***@db)"),
        ("mysql://tfx@db:1/runs: denied for 'tfx'@'host'",) * 2,
    ],
)
def test_redaction_masks_only_passwords(text, expected):
    assert redact_passwords(text) == expected


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["history", "work", "--metadata", "postgres://tfx:hunter2@db/runs"], 1),
        (["history", "work", "mysql://tfx:hunter2@db/runs"], 2),
        (["run", "--set", "metadata.url", "mysql://tfx:hunter2@db/runs"], 1),
        (["run", "mysql://tfx:hunter2@db/runs"], 1),
    ],
)
def test_command_line_errors_omit_password(run_program, tmp_path, arguments, status):
    result = run_program("backwords", *arguments, cwd=tmp_path, expected_status=status)
    assert "error: " in result.stderr.lower()
    assert "hunter2" not in result.stdout + result.stderr

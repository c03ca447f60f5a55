"""Runs the `backwords` command as `python -m backwords.pipeline`."""

from backwords.pipeline.commands import main

main()

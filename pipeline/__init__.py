"""The config, the pipeline definition, its runners, the run history and the commands."""

"""The pipeline's entry point for the `tfx` command, Airflow and Kubeflow.

It reads the backwords.yaml in its directory, or the file that BACKWORDS_CONFIG names.
"""

from pathlib import Path

from backwords.pipeline.engines import launch

dag = launch(Path(__file__).resolve().with_name("backwords.yaml"), __name__ == "__main__")

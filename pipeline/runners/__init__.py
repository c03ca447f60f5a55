"""Runs the pipeline locally, on Airflow or on Kubeflow."""

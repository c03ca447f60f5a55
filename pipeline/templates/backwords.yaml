# Every setting is in docs/settings.md. Relative paths are resolved against this file's directory.
format: 1
preset: attention          # best on a CPU; `large` on a GPU; `small` and `paper` are the paper's
pair: en-fr                # or several for one model: [en-fr, en-de]
workdir: work              # for models, the report and TFX's artifacts

data:
  train: [corpus/train]    # train.en and train.fr; or a .tsv, .xlsx, .tmx, .po...; or a directory or glob
  # valid: corpus/val      # by default, both are held out of the training corpus
  # test: corpus/test

# model: {layers: 2, units: 256}
# training: {epochs: 48}   # suits 30,000 pairs; docs/quality.md has settings for larger corpora
# search: {beam: 5}
# gate: {min_bleu: 0.5, tolerance: 0}   # a model is pushed only if it is no worse than the served one
#   Also regression_sets: [corpus/support], min_sentences and require_approval; see docs/gate.md

# To retrain on a schedule:
# continue_training: true  # initialize from the served version
# keep: 5                  # prune older versions and artifacts
# engine: airflow          # the orchestrator that pipeline.py uses: local, airflow or kubeflow
# airflow: {schedule: "0 2 * * *"}
# kubeflow: {image: "backwords:latest", gpus: 1, memory_gb: 16}

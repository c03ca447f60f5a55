# The config of this directory's pipeline.py. `scripts/demo` writes the corpus that it names.
pair: en-fr
workdir: work
data: {train: [demo/phrasebook/train], valid: demo/phrasebook/valid, test: demo/phrasebook/test}
model: {layers: 2, units: 96}
training: {epochs: 10, batch_size: 64}

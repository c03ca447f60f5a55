"""The pipeline's TFX components, one in each module.

Several components share these parameters. `settings` is their configuration as JSON. `code` is a
fingerprint of their source files, and `observed` is the external state that their driver found.
Both are part of the cache key. ML Metadata stores the names of parameters, inputs, outputs and
custom properties, so those must not change.
"""

"""The training process and its distributed workers. They import neither TFX nor Beam."""

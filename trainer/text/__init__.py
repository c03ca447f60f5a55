"""The string stages of translation, in TensorFlow ops that Beam and the SavedModel share.

    segmentation -> protection -> casing -> (search) -> restoration -> joining -> flags

This module and `constants` import no TensorFlow.
"""

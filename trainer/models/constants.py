"""Constants of the model that need no Keras, so that reading weights does not depend on it."""

MASKED_LOGIT = -1e9  # its probability after a softmax is zero
# The weights whose first axis is the target vocabulary, and the value that pads each of them so
# that a padding token is never predicted.
VOCAB_PADDING_VALUES = {"decoder_embedding": 0.0, "output_matrix": 0.0, "output_bias": MASKED_LOGIT}

"""The stored names of the custom properties that one component writes and another reads."""

# On the blessings of the Evaluator and ServingCheck.
BLESSED = "blessed"
REJECTION_REASONS = "objections"  # a JSON list

# On the Evaluator's blessing.
BASELINE_IDENTITY = "rival"  # "" if there was no baseline
BLEU_SCORES = "bleu"  # JSON, by language pair and split
REQUIRES_APPROVAL = "requires_approval"

# On the Exporter's model.
MODEL_IDENTITY = "identity"

# On Vocabulary's `start` output, if training continues from a pushed version.
PARENT_IDENTITY = "continued_from_identity"
PARENT_VERSION = "continued_from_version"

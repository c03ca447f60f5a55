"""The vocabulary, model and training settings. The defaults are the `small` preset."""

from typing import Literal

from pydantic import Field, model_validator

from backwords.trainer.utils.base_settings import BaseSettings


class VocabularySettings(BaseSettings):
    """The `vocabulary` section of the config."""

    subwords: int | None = Field(
        None,
        ge=500,
        description="Maximum size of a subword vocabulary that both sides share. "
        "`null` uses whole words.",
    )
    source_size: int = Field(
        16_000, ge=16, description="Maximum source word vocabulary size, with special tokens."
    )
    target_size: int = Field(
        16_000, ge=16, description="Maximum target word vocabulary size, with special tokens."
    )
    min_count: int = Field(
        2, ge=1, description="Minimum frequency of a word in a whole-word vocabulary."
    )
    protect_spans: bool = Field(
        True, description="Copy numbers, variables and tags as placeholders, and train on them."
    )


class ModelSettings(BaseSettings):
    """The `model` section of the config."""

    layers: int = Field(4, ge=1, description="Number of layers in the encoder and in the decoder.")
    units: int = Field(256, ge=1, description="Hidden size of each layer and of the embeddings.")
    cell: Literal["lstm", "rnn"] = Field(
        "lstm", description="Recurrent cell type. `rnn` is a plain RNN with a sigmoid activation."
    )
    reverse_source: bool = Field(True, description="Reverse the order of the source tokens.")
    attention: bool = Field(
        False, description="Add attention over the source after each decoder layer."
    )
    bidirectional: bool = Field(
        False, description="Run half of each encoder layer's units in the backward direction."
    )
    residual: bool = Field(False, description="Add a residual connection around each layer.")
    layer_norm: bool = Field(False, description="Apply layer normalization to each layer's input.")
    tie_output: bool = Field(
        True, description="Share the target embeddings with the output projection."
    )
    normalise_output: bool = Field(
        True, description="Apply layer normalization before the output projection."
    )
    start: Literal["scaled", "uniform"] = Field(
        "scaled",
        description="Weight initialization: scaled by the hidden size, "
        "or uniform in [-0.08, 0.08].",
    )

    @model_validator(mode="after")
    def _validate_bidirectional_units(self) -> "ModelSettings":
        if self.bidirectional and self.units % 2:
            raise ValueError(
                f"units is {self.units}, but a bidirectional encoder needs an even number of units"
            )
        return self


class TrainingSettings(BaseSettings):
    """The `training` section of the config."""

    epochs: float = Field(24, gt=0, description="Number of passes over the training corpus.")
    max_steps: int | None = Field(
        None, ge=1, description="Maximum number of training steps. `null` sets no limit."
    )
    batch_size: int = Field(
        128, ge=1, description="Number of sentence pairs in a batch, summed over all replicas."
    )
    batch_words: int | None = Field(
        None,
        ge=1,
        description="Maximum number of target tokens in a batch. If set, it replaces `batch_size`.",
    )
    accumulate: int = Field(
        1, ge=1, description="Number of batches whose gradients are accumulated in one step."
    )
    optimiser: Literal["adam", "sgd"] = Field(
        "adam", description="Optimizer: AdamW, or SGD without momentum."
    )
    learning_rate: float = Field(0.004, gt=0, description="Peak learning rate.")
    warmup_steps: int = Field(
        200, ge=0, description="Number of steps over which the learning rate rises from zero."
    )
    schedule: Literal["linear", "halving"] = Field(
        "linear",
        description="Learning rate decay. `linear` decays to zero over the second half of "
        "training. `halving` halves the rate after two thirds of the steps, then after every "
        "further fifteenth.",
    )
    weight_decay: float = Field(
        0.1, ge=0, description="Decoupled weight decay, applied to matrices only."
    )
    clip_norm: float = Field(
        1.0, gt=0, description="Maximum global gradient norm, after summing over the replicas."
    )
    loss_per: Literal["word", "sentence"] = Field(
        "word", description="Normalize the loss by the number of target tokens or of sentences."
    )
    dropout: float = Field(
        0.2, ge=0, lt=1, description="Dropout rate of the embeddings and the decoder output."
    )
    layer_dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate between layers.")
    word_dropout: float = Field(
        0, ge=0, lt=1, description="Fraction of input tokens that are replaced with padding."
    )
    label_smoothing: float = Field(
        0.1, ge=0, lt=1, description="Probability mass spread uniformly over the vocabulary."
    )
    softmax_sample: int | None = Field(
        1000,
        ge=1,
        description="Number of tokens that the sampled softmax adds to a batch's target tokens. "
        "`null` uses the full softmax.",
    )
    validate_every: int = Field(
        2000,
        ge=1,
        description="Maximum number of steps between validations. "
        "Each epoch also ends with a validation.",
    )
    metric: Literal["perplexity", "bleu"] = Field(
        "perplexity",
        description="Validation metric for model selection and early stopping. "
        "`bleu` uses greedy search.",
    )
    patience: int | None = Field(
        8,
        ge=1,
        description="Number of validations without improvement after which training stops. "
        "`null` disables early stopping.",
    )
    averaging: float = Field(
        0,
        ge=0,
        le=1,
        description="Validate and export a moving average of the weights that spans this fraction "
        "of the steps so far. 0 disables averaging.",
    )
    keep: Literal["best", "last"] = Field(
        "best", description="Export the weights of the best validation or of the last one."
    )
    seed: int = Field(
        1,
        ge=0,
        lt=2**30,
        description="Random seed for weight initialization, batch order and dropout.",
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="Precision of matrix multiplications on a CPU. "
        "`auto` selects bfloat16 if the CPU supports it natively.",
    )
    replicas: int | None = Field(
        None,
        ge=1,
        description="Number of replicas on each worker. `null` uses every GPU, or one CPU replica.",
    )
    checkpoint_seconds: float = Field(
        300,
        ge=0,
        description="Maximum number of seconds between checkpoints. "
        "Each validation also writes a checkpoint.",
    )


class TrainingJob(BaseSettings):
    """The input directories, output directories and settings for training one model."""

    train: str  # the directory of the training shards
    valid: str  # the directory of the validation shards
    vocabulary: str  # the directory of the vocabulary file
    output: str  # the directory that receives the `TrainedModel`
    checkpoints: str  # the parent of each run's checkpoint directory
    logs: str  # the parent of each run's TensorBoard directory
    warm_start_directory: str | None = None  # holds a `TrainedModel` to continue training from
    model: ModelSettings
    training: TrainingSettings
    code: str = ""  # a fingerprint of the training code

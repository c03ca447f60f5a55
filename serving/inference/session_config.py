"""The config of a TensorFlow session that runs an exported model."""

import tensorflow as tf


def create_session_config() -> tf.compat.v1.ConfigProto:
    """Return a config that minimizes the latency of each signature's first call.

    Function inlining and pruning stay on, because that call takes three times as long without them.
    """
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    # These optimization passes double the latency of the first call, and speed up no later call.
    rewriter = config.graph_options.rewrite_options
    rewriter.constant_folding = rewriter.OFF
    rewriter.arithmetic_optimization = rewriter.OFF
    rewriter.shape_optimization = rewriter.OFF
    rewriter.layout_optimizer = rewriter.OFF
    rewriter.loop_optimization = rewriter.OFF
    rewriter.memory_optimization = rewriter.NO_MEM_OPT
    rewriter.meta_optimizer_iterations = rewriter.ONE
    rewriter.disable_tfg_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config

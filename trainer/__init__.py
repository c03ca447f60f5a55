"""Text to ids and back, the network, batches and the training loop."""

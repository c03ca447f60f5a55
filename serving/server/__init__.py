"""An embedded server that implements TF Serving's gRPC and REST protocols."""

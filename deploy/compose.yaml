# Stock TF Serving on a work directory's models:
#   WORKDIR=/absolute/path/to/work docker compose -f deploy/compose.yaml up
services:
  serving:
    image: tensorflow/serving:2.20.0
    # The image's own entry point is a shell script, which does not pass SIGTERM on.
    entrypoint: [tensorflow_model_server]
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=60
      - --enable_batching=true
      - --batching_parameters_file=/models/batching.config
      - --enable_grpc_healthcheck_service=true
    init: true
    ports: # neither port has authentication
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - type: bind
        source: ${WORKDIR:?set WORKDIR to the absolute path of a work directory}/serving
        target: /models
        read_only: true
    restart: unless-stopped

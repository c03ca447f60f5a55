# The image that each step of the Kubeflow pipeline runs in:
#   docker build -t backwords:latest .            (add --build-arg CUDA=1 for GPUs)
FROM python:3.11-bookworm
ARG CUDA=""
COPY . /src
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode "/src[kubeflow]" ${CUDA:+"tensorflow[and-cuda]"} \
    && rm -r /src
WORKDIR /work

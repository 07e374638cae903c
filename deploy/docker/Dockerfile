# From the repository's root: docker build -f deploy/docker/Dockerfile -t headrace .
# For GPUs, add --target gpu.
ARG BASE=python:3.12-slim-bookworm
ARG CUDA_VERSION=13.0.1

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build-gpu
# Not every release of these images has NCCL.
RUN apt-get update && apt-get install -y --no-install-recommends g++ make python3-dev python3-venv && \
    (dpkg -s libnccl-dev >/dev/null || apt-get install -y --no-install-recommends libnccl-dev)
COPY . /source
RUN make -C /source wheel-cuda

# The driver comes from the host.
FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04 AS gpu
ARG PIP_PACKAGES=""
ARG APT_PACKAGES=""
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv ${APT_PACKAGES} && \
    (dpkg -s libnccl2 >/dev/null || apt-get install -y --no-install-recommends libnccl2) && \
    rm -rf /var/lib/apt/lists/* && python3 -m venv /opt/headrace
ENV PATH=/opt/headrace/bin:${PATH}
RUN --mount=from=build-gpu,source=/source/dist/cuda,target=/wheels \
    pip install --no-cache-dir /wheels/*.whl ${PIP_PACKAGES} && headrace --version
RUN useradd --create-home headrace
USER headrace
WORKDIR /home/headrace
CMD ["headrace", "--help"]

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ libopenmpi-dev
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM ${BASE}
# What else to install, such as "pyspark pandas pyarrow torch" and "default-jre-headless".
ARG PIP_PACKAGES=""
ARG APT_PACKAGES=""
RUN if [ -n "${APT_PACKAGES}" ]; then \
      apt-get update && apt-get install -y --no-install-recommends ${APT_PACKAGES} && \
      rm -rf /var/lib/apt/lists/*; \
    fi
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir /wheels/*.whl ${PIP_PACKAGES} && headrace --version
RUN useradd --create-home headrace
USER headrace
WORKDIR /home/headrace
CMD ["headrace", "--help"]

# From the repository's root: docker build -f deploy/docker/Dockerfile -t headrace .
ARG BASE=python:3.12-slim-bookworm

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

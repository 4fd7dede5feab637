# From the project's folder:
#   docker build -f cluster/Dockerfile --target cuda -t distrec:cuda .
#   docker build -f cluster/Dockerfile --target cpu -t distrec:cpu .
# The two differ only in their build of torch, so one cluster may mix them.
# `ray up` mounts its token in the HOME that an image declares, and otherwise in /root.

FROM python:3.11-slim-bookworm AS base
# KubeRay's probes use wget, `ray up` uses rsync and ssh, and `implicit` uses OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir "uv>=0.12,<1" \
    && useradd --create-home --uid 1000 ray
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=/src/constraints.txt
ENV PYTHONUNBUFFERED=1 RAY_USAGE_STATS_ENABLED=0
WORKDIR /src
COPY pyproject.toml constraints.txt ./

# The wheel is built apart, so that a change of code does not install the dependencies again.
FROM base AS wheel
COPY README.md LICENSE ./
COPY distrec distrec
RUN uv build --wheel --out-dir /dist

FROM base AS cpu
RUN uv pip install --torch-backend cpu -r pyproject.toml --extra imf --extra redis --extra serve boto3
RUN --mount=from=wheel,source=/dist,target=/dist uv pip install --no-deps /dist/*.whl
WORKDIR /home/ray
COPY jobs jobs
ENV HOME=/home/ray
USER 1000

# The torch and FAISS wheels bring their own CUDA libraries. Only the driver comes from the host.
FROM base AS cuda
RUN uv pip install -r pyproject.toml --extra imf --extra redis --extra serve boto3
RUN --mount=from=wheel,source=/dist,target=/dist uv pip install --no-deps /dist/*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /home/ray
COPY jobs jobs
ENV HOME=/home/ray
USER 1000

# From the repository's root:  docker build -f deploy/Dockerfile -t fairtrial:0.2.0 .
# PyPI's PyTorch brings its CUDA libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# torch.compile needs the compilers. `ray up` needs rsync and ssh, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ gcc openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY search_spaces /src/search_spaces
COPY study /src/study
COPY trainables /src/trainables
# The autoscaler starts AWS instances with boto3.
# Ray's version is also in rayjob.yaml, and PyTorch's decides which driver the hosts need.
RUN pip install --no-cache-dir /src boto3 ray==2.61.0 torch==2.14.1 && rm -rf /src

# GKE mounts the driver at this path, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

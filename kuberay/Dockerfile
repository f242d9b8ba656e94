# From the project's folder: docker build -f kuberay/Dockerfile -t ladder-ray .
# PyTorch's wheels bring CUDA's libraries, and the full Python image has the compiler that vLLM calls.
FROM python:3.12
WORKDIR /ladder
COPY pyproject.toml README.md ./
COPY src src
RUN pip install --no-cache-dir '.[gpu]'
COPY jobs jobs
ENV RAY_USAGE_STATS_ENABLED=0

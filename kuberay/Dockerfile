# From the project's folder: docker build -f kuberay/Dockerfile -t ladder-ray:0.3.0 .
# PyTorch's wheels bring CUDA's libraries, and the full Python image has the compiler that vLLM calls.
FROM python:3.12
WORKDIR /ladder
COPY pyproject.toml README.md ./
COPY ladder_ray ladder_ray
RUN pip install --no-cache-dir '.[gpu,medical]'
COPY jobs jobs
# GKE mounts NVIDIA's driver here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV PATH=$PATH:/usr/local/nvidia/bin
ENV RAY_USAGE_STATS_ENABLED=0

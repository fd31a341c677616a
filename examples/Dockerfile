# The image for examples/rayjob.yaml. From the checkout: docker build -f examples/Dockerfile -t YOUR-IMAGE .
FROM python:3.14-slim

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

# Only these are copied, so no data or run in the checkout gets into the image.
COPY pyproject.toml README.md LICENSE /src/
COPY thoraxrl /src/thoraxrl
COPY tune_configs /src/tune_configs
RUN pip install --no-cache-dir "/src[jobs]" && rm -rf /src

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# PyTorch's wheel brings CUDA's libraries, and NVIDIA's container runtime brings the driver.
ENV HOME=/home/ray NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off:

# The presets' backbones, so that no node needs the internet.
RUN hf download timm/densenet121.ra_in1k model.safetensors \
 && hf download timm/swin_tiny_patch4_window7_224.ms_in1k model.safetensors

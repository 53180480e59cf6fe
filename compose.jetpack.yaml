# What differs from one JetPack to the next. compose.yaml picks its two entries by the JETPACK setting.
services:
  # No L4T 32 image is needed to read files, and Ubuntu 20.04 has Python 3.8.
  exporter-4: &exporter-4
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_EXPORTER_BASE:-ubuntu:20.04}
        JETSON_STATS_VERSION: ${JETSON_STATS_VERSION:-4.3.2}
  loadgen-4: &loadgen-4
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_LOADGEN_BASE:-nvcr.io/nvidia/l4t-base:r32.7.1}
        PINS: jetpack4.txt
        PYTHON: python3.8
        HOST_CUDA: "yes"
        CUDA_FILES: ""

  exporter-5: &exporter-5
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_EXPORTER_BASE:-nvcr.io/nvidia/l4t-base:r35.2.1}
        JETSON_STATS_VERSION: ${JETSON_STATS_VERSION:-7.2.2}
  loadgen-5: &loadgen-5
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_LOADGEN_BASE:-nvcr.io/nvidia/l4t-cuda:11.4.19-runtime}
        PINS: jetpack5.txt
        CUDA_FILES: >-
          libnvrtc.so libnvrtc-builtins.so libcublas.so libcufft.so libcurand.so libcusolver.so libcusparse.so

  exporter-6: &exporter-6
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_EXPORTER_BASE:-nvcr.io/nvidia/l4t-base:r36.2.0}
        JETSON_STATS_VERSION: ${JETSON_STATS_VERSION:-7.2.2}
  loadgen-6: &loadgen-6
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_LOADGEN_BASE:-nvcr.io/nvidia/l4t-cuda:12.6.11-runtime}
        PINS: jetpack6.txt

  exporter-6.0: *exporter-6
  loadgen-6.0:
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_LOADGEN_BASE:-nvcr.io/nvidia/l4t-cuda:12.2.12-devel}
        PINS: jetpack6.0.txt

  # Thor tells its GPU's load only through NVML, which NVIDIA's runtime brings in.
  exporter-7: &exporter-7
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_EXPORTER_BASE:-ubuntu:24.04}
        JETSON_STATS_VERSION: ${JETSON_STATS_VERSION:-7.2.2}
    runtime: nvidia
    environment:
      NVIDIA_VISIBLE_DEVICES: all
      NVIDIA_DRIVER_CAPABILITIES: utility
  loadgen-7: &loadgen-7
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_LOADGEN_BASE:-nvcr.io/nvidia/cuda:13.0.0-runtime-ubuntu24.04}
        PINS: jetpack7.txt
        APT_PACKAGES: cuda-cudart-dev-13-0
        CUDA_FILES: &with-headers libnvrtc.so libnvrtc-builtins.so libcublas.so cuda_fp16.h # CuPy 14 demands them

  # Orin needs this one: CUDA 13.0's cuBLAS has no code for it.
  exporter-7.2: *exporter-7
  loadgen-7.2:
    build:
      args:
        BASE_IMAGE: ${JETGAUGE_LOADGEN_BASE:-nvidia/cuda:13.2.1-runtime-ubuntu24.04}
        PINS: jetpack7.txt
        APT_PACKAGES: cuda-cudart-dev-13-2
        CUDA_FILES: *with-headers

  # The same, by their longer names.
  exporter-4.6: *exporter-4
  loadgen-4.6: *loadgen-4
  exporter-5.1: *exporter-5
  loadgen-5.1: *loadgen-5
  exporter-6.1: *exporter-6
  loadgen-6.1: *loadgen-6
  exporter-6.2: *exporter-6
  loadgen-6.2: *loadgen-6
  exporter-7.0: *exporter-7
  loadgen-7.0: *loadgen-7
  exporter-7.1: *exporter-7
  loadgen-7.1: *loadgen-7

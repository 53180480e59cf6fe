# The exporter, which also writes the reports. Build it from the repository's root.
# The defaults are JetPack 6's; compose.jetpack.yaml has the others.
ARG BASE_IMAGE=nvcr.io/nvidia/l4t-base:r36.2.0
FROM ${BASE_IMAGE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates python3 python3-venv socat \
 && rm -rf /var/lib/apt/lists/*

# Older Ubuntus bring a pip that cannot read current wheels. This is the last for Python 3.8.
RUN python3 -m venv /opt/jetgauge && /opt/jetgauge/bin/pip install --no-cache-dir pip==25.0.1
ENV PATH=/opt/jetgauge/bin:${PATH} PIP_NO_CACHE_DIR=1

# The dependencies get a layer of their own, so that a change to jetgauge rebuilds in seconds.
COPY pyproject.toml /src/
COPY src/jetgauge/__init__.py /src/src/jetgauge/
COPY src/jetgauge/support/version.py /src/src/jetgauge/support/
RUN touch /src/README.md && pip install --prefer-binary /src

# jtop's client refuses a service of another version.
ARG JETSON_STATS_VERSION=7.2.2
RUN pip install "jetson-stats==${JETSON_STATS_VERSION}"

COPY src /src/src
RUN pip install --no-deps --force-reinstall /src
COPY exporter/as_owner.py exporter/relay-jtop.sh /opt/jetgauge/bin/

# "void" keeps the GPU out even where NVIDIA's runtime is Docker's default.
ENV NVIDIA_VISIBLE_DEVICES=void JETGAUGE_IN_CONTAINER=1 PYTHONUNBUFFERED=1 LANG=C.UTF-8 HOME=/tmp
# Otherwise each thread that has served a request leaves a heap of its own behind.
ENV MALLOC_ARENA_MAX=1
ENTRYPOINT ["jetgauge"]
CMD ["serve", "--root", "/host", "--listen", "0.0.0.0:9810"]

# The load generator. Build it from the repository's root.
# The defaults are JetPack 6's; compose.jetpack.yaml has the others.
ARG BASE_IMAGE=nvcr.io/nvidia/l4t-cuda:12.6.11-runtime
FROM ${BASE_IMAGE}

# CuPy 12 does not import without libgomp.
ARG PYTHON=python3
ARG APT_PACKAGES=""
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates libgomp1 python3-venv "${PYTHON}" "${PYTHON}-venv" ${APT_PACKAGES} \
 && rm -rf /var/lib/apt/lists/*

# Older Ubuntus bring a pip that cannot read current wheels. This is the last for Python 3.8.
RUN "${PYTHON}" -m venv /opt/jetgauge && /opt/jetgauge/bin/pip install --no-cache-dir pip==25.0.1
ENV PATH=/opt/jetgauge/bin:${PATH} PIP_NO_CACHE_DIR=1

# The dependencies get a layer of their own, so that a change to jetgauge rebuilds in seconds.
ARG PINS=jetpack6.txt
COPY loadgen/pins/${PINS} /src/pins.txt
COPY pyproject.toml /src/
COPY src/jetgauge/__init__.py /src/src/jetgauge/
COPY src/jetgauge/support/version.py /src/src/jetgauge/support/
RUN touch /src/README.md && pip install --prefer-binary --requirement /src/pins.txt /src

# A build has no GPU driver, so CuPy cannot be tried here. Look for the files that it will need.
ARG CUDA_FILES="libnvrtc.so libnvrtc-builtins.so libcublas.so"
RUN for name in ${CUDA_FILES}; do \
        find /usr /opt -name "${name}*" -not -path '*/cupy/*' -not -path '*/stubs/*' | grep -q . && continue; \
        echo "The base image lacks ${name}. Set JETGAUGE_LOADGEN_BASE to one with the CUDA toolkit," \
             "such as nvcr.io/nvidia/l4t-jetpack:r36.4.0 for JetPack 6." >&2; \
        exit 1; \
    done

COPY src /src/src
RUN pip install --no-deps --force-reinstall /src
COPY exporter/as_owner.py /opt/jetgauge/bin/
# The power modes and the board's name, where they are mounted.
ENV JETGAUGE_HOST_ROOT=/host
RUN for path in /etc/nvpmodel.conf /var/lib/nvpmodel; do rm -rf "${path}" && ln -s "/host${path}" "${path}"; done

# JetPack 4 mounts the host's CUDA, which container toolkits from 1.10 on do only when asked.
# Earlier ones would take that request for a requirement on the driver, so none is checked.
ARG HOST_CUDA=""
ENV NVIDIA_REQUIRE_JETPACK=${HOST_CUDA:+csv-mounts=all} NVIDIA_DISABLE_REQUIRE=${HOST_CUDA:+true}

# With a volume at /cache, kernels are compiled once.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1 LANG=C.UTF-8 HOME=/cache
WORKDIR /cache
ENTRYPOINT ["jetgauge", "load"]
CMD ["lab"]

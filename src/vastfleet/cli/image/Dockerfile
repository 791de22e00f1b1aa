# The images for instances: cuzk and cuzk-bench for the relay mode, and also curio for the node mode. See docs/cuzk.md.
# `vastfleet image build` builds them. They hold no secret and no vastfleet code: the manager supplies the worker.

# Ubuntu removes superseded package versions, so they cannot be pinned. ADD's source is a URL.
# hadolint global ignore=DL3008,DL3020

# Curio pairs CUDA 12.6 with Ubuntu 24.04's gcc 13. A newer one would need newer drivers on the machines,
# and the offer search assumes this one (planner/offer_search.py).
ARG CUDA_VERSION=12.6.3
# These match Curio's go.mod and extern/cuzk/rust-toolchain.toml.
ARG GO_VERSION=1.26
ARG RUST_VERSION=1.86.0

FROM golang:${GO_VERSION}-bookworm AS go
FROM rust:${RUST_VERSION}-slim-bookworm AS rust

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS source
RUN apt-get update && apt-get install --yes --no-install-recommends \
        build-essential ca-certificates clang curl git jq libhwloc-dev libprotobuf-dev \
        ocl-icd-opencl-dev pkg-config protobuf-compiler \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH

# Change both together. The commit is checked because a tag can move.
ARG CURIO_VERSION=1.28.4
ARG CURIO_COMMIT=550f2ee0aadd3491da2bc71df13673075a803ccb
WORKDIR /src
RUN git clone --depth 1 --branch "v${CURIO_VERSION}" https://github.com/filecoin-project/curio.git . \
    && { [ "$(git rev-parse HEAD)" = "$CURIO_COMMIT" ] \
        || { echo "v${CURIO_VERSION} is $(git rev-parse HEAD), not CURIO_COMMIT" >&2; exit 1; }; } \
    && git submodule update --init --recursive

FROM source AS curio
COPY --from=go /usr/local/go /usr/local/go
ENV PATH=/usr/local/go/bin:$PATH
# Unless it finds this directory, Curio builds blst with -march=native, which other CPUs may not run.
ARG BLST_VERSION=0.3.16
WORKDIR /src/extern/supraseal/deps/blst
RUN git clone --depth 1 --branch "v${BLST_VERSION}" https://github.com/supranational/blst.git . \
    && ./build.sh -D__BLST_PORTABLE__
WORKDIR /src
# cuzk does all the GPU work, so Curio needs neither CUDA nor the batch sealer. For calibnet, use calibnet-curio.
ARG CURIO_TARGET=curio
RUN FFI_USE_OPENCL=1 make "$CURIO_TARGET"

FROM source AS cuzk
WORKDIR /src/extern/cuzk
# The driver is absent while building, so the linker gets CUDA's stub of it.
RUN LIBRARY_PATH=/usr/local/cuda/lib64/stubs:/usr/local/cuda/lib64 \
    cargo build --release --bin cuzk-daemon --bin cuzk-bench

# Not an nvidia/cuda image, which refuses to start on a driver older than itself. cuzk links the CUDA runtime statically.
FROM ubuntu:24.04 AS runtime
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN apt-get update && apt-get install --yes --no-install-recommends \
        ca-certificates curl libhwloc15 ocl-icd-libopencl1 procps python3 python3-grpcio python3-zstandard \
    && rm -rf /var/lib/apt/lists/*
# The PoRep input that Curio's Snark market guide publishes for benchmarks.
ARG BENCHMARK_INPUT=https://pub-08ae819c828244bdbe5f615fd8c5e144.r2.dev/c1.json
# Upstream publishes no digest. If this is empty, nothing is checked, and the build prints the value to use next time.
ARG BENCHMARK_INPUT_CHECKSUM=""
ADD --checksum=${BENCHMARK_INPUT_CHECKSUM} ${BENCHMARK_INPUT} /usr/share/cuzk/c1.json
RUN echo "BENCHMARK_INPUT_CHECKSUM=sha256:$(sha256sum /usr/share/cuzk/c1.json | cut -d ' ' -f 1)"
COPY --from=cuzk /src/extern/cuzk/target/release/cuzk-daemon /usr/local/bin/cuzk
COPY --from=cuzk /src/extern/cuzk/target/release/cuzk-bench /usr/local/bin/cuzk-bench
# cuzk is Apache-2.0, and unpatched. Curio's LICENSE-APACHE is only the notice, so the full text is added.
COPY --from=source /src/LICENSE-APACHE /src/LICENSE-MIT /usr/share/common-licenses/Apache-2.0 /usr/share/doc/cuzk/
# The container runtime mounts the driver and nvidia-smi from the machine.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# A missing dependency must fail the build, not an instance that is already billing.
RUN cuzk-bench --help >/dev/null \
    && python3 -c 'import grpc, json, zstandard; assert json.load(open("/usr/share/cuzk/c1.json"))["SectorSize"] == 32 << 30' \
    && ! ldd /usr/local/bin/cuzk | grep -v libcuda.so.1 | grep 'not found'

FROM runtime AS node
RUN apt-get update && apt-get install --yes --no-install-recommends aria2 openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=curio /src/curio /usr/local/bin/curio
COPY --from=source /src/lib/proofsvc/LICENSE.ccl /usr/share/doc/curio/
RUN curio --version

# The last stage is the default target. BuildKit skips the stages that it does not use: go, curio and node.
FROM runtime AS relay

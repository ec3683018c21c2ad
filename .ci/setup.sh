# shellcheck shell=bash
# What examples/run, tests/run and .ci/run share: the packages, and how to install them.
# Source it from the top of the checkout.

# shellcheck disable=SC2034  # the lists are for the scripts that source this file
{
  library_packages=(libboost-dev libspdlog-dev libcli11-dev nlohmann-json3-dev libxxhash-dev libzip-dev
    libdnnl-dev libhwy-dev librandom123-dev)
  core_packages=(g++ cmake ninja-build ccache pkg-config "${library_packages[@]}" libprotobuf-dev
    protobuf-compiler libicu-dev libonig-dev)
  opencl_packages=(ocl-icd-opencl-dev libclblast-dev pocl-opencl-icd)
  vulkan_packages=(libvulkan-dev libshaderc-dev glslang-dev spirv-tools)
  model_packages=(python3-venv)
  speech_packages=(libavformat-dev libswresample-dev libkissfft-dev pocketsphinx-testdata)
  test_packages=(libgtest-dev libgmock-dev libbenchmark-dev libopenmpi-dev openmpi-bin oclgrind
    libsndfile1-dev abigail-tools fortunes clang dpkg-dev file git libboost-context-dev mesa-vulkan-drivers
    vulkan-validationlayers)
  fuzz_packages=(clang-19 libclang-rt-19-dev)
  arm_packages=(g++-aarch64-linux-gnu qemu-user mmdebstrap)
  lint_packages=(clang-format-19 clang-tidy-22 libomp-22-dev shellcheck)
  sanitizer_packages=(clang-22 libclang-rt-22-dev llvm-22)
}

say() { printf '\n== %s\n' "$*" >&2; }

# Installs those of the named packages that are missing, saying which first.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. Going on; the build needs the equivalents of: $*"
    return
  fi
  local missing=() as_root=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >&2
}

# Installs Python packages into .cache/venv. The arguments are pip's.
install_python() {
  [[ -x .cache/venv/bin/pip ]] || python3 -m venv .cache/venv
  .cache/venv/bin/pip install --quiet --disable-pip-version-check "$@" >&2
}

# Without a toolkit, installs NVIDIA's headers, NVRTC and cuBLASLt, and sets CUDA_HOME to them.
install_cuda() {
  [[ ! -e ${CUDA_HOME:-/usr/local/cuda}/include/nvrtc.h ]] || return 0
  say "Installing NVIDIA's headers and libraries into .cache/venv"
  install_packages python3-venv
  install_python -r plugins/cuda/requirements.txt
  CUDA_HOME=$(echo "$PWD"/.cache/venv/lib/python3*/site-packages/nvidia/cu13)
  export CUDA_HOME
}

# Sets `torch_python` to a Python with PyTorch and python/requirements.txt. TENON_PYTHON may name one.
install_pytorch() {
  torch_python=${TENON_PYTHON-}
  [[ -n $torch_python ]] || install_pytorch_version 2.13 3.11
}

# The same with that minor version, in a folder of its own. The second argument is the version of
# Python, where micromamba gives a choice.
install_pytorch_version() {
  local version=$1 folder=$PWD/.cache/torch-$1
  torch_python=$folder/bin/python
  cmp -s python/requirements.txt "$folder/installed" && return
  say "Installing PyTorch $version and Hugging Face's libraries into $folder"
  rm -rf "$folder"
  # pip's usual torch runs on the CPU too, but brings gigabytes of GPU libraries.
  if command -v micromamba >/dev/null; then
    micromamba create --yes --channel conda-forge --prefix "$folder" \
      "python=$2" pip "pytorch-cpu=$version" >/dev/null
  else
    install_packages python3-venv python3-dev
    python3 -m venv "$folder"
  fi
  "$torch_python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    "torch==$version.*" -r python/requirements.txt >&2
  cp python/requirements.txt "$folder/installed"
}

# Fetches a model into the Hugging Face cache, with the standard client.
download_model() {
  say "Fetching $1"
  install_python huggingface_hub
  .cache/venv/bin/python - "$1" >&2 <<'PYTHON'
import sys
from huggingface_hub import snapshot_download
snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "*.jinja", "model*.safetensors"])
PYTHON
}

# configure PRESET [CMAKE_ARGUMENT...]; shows only errors and what is left out of the build.
configure() {
  local log
  if ! log=$(cmake --preset "$@" 2>&1); then
    printf '%s\n' "$log" >&2
    return 1
  fi
  grep -iE 'leav(e|ing) out|left out' <<<"$log" >&2 || true
}

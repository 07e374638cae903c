#!/bin/bash
# A Dataproc initialization action. It installs a built wheel of Headrace into Spark's Python, and
# compiles nothing. docs/deploying.md lists its metadata keys. It may be run again.
set -euo pipefail

# These three are for tests, and for images of other layouts.
readonly METADATA=${HEADRACE_METADATA_HELPER:-/usr/share/google/get_metadata_value}
readonly ROOT=${HEADRACE_ROOT:-}
readonly PYTHON=${HEADRACE_PYTHON:-/opt/conda/default/bin/python}

readonly BEGIN='# Begin of what the Headrace action has set.'
readonly END='# End of what the Headrace action has set.'

fail() {
  echo "Error: $*" >&2
  exit 1
}

metadata() {
  "${METADATA}" "attributes/$1" 2>/dev/null || true
}

# For what needs the network, or a lock that another action may hold.
retry() {
  local attempt
  for attempt in 1 2 3 4; do
    "$@" && return
    sleep $((attempt * ${HEADRACE_RETRY_SECONDS:-5}))
  done
  "$@" || fail "This has failed five times: $*"
}

pip_install() {
  retry "${PYTHON}" -m pip install --quiet --only-binary :all: "$@"
}

warn_of_old_keys() {
  local key
  for key in horovod-version horovod-env-vars mxnet-version cuda-version torvision-version use_mpi; do
    [[ -z $(metadata "${key}") ]] || echo "Warning: ${key} has no effect on Headrace." >&2
  done
}

# Adds the package to `packages`, if the key gives it a version.
want() {
  local key=$1 package=$2 version
  version=$(metadata "${key}")
  [[ -n ${version} ]] || return 0
  [[ ${version} =~ ^[0-9][0-9A-Za-z.*+]*$ ]] ||
    fail "${key} is '${version}', but must be a version such as 2.5.1."
  packages+=("${package}==${version}")
}

# Fills `variables` with NAME=value. They are parted by lines or, on one line, by spaces.
read_variables() {
  local text entry
  text=$(metadata headrace-env-vars)
  [[ ${text} == *$'\n'* ]] || text=${text// /$'\n'}
  while IFS= read -r entry; do
    [[ -n ${entry} ]] || continue
    [[ ${entry} =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] ||
      fail "Each entry of headrace-env-vars must be NAME=value. For values with spaces, use lines."
    variables+=("${entry}")
  done <<<"${text}"
}

# Whether a display controller of NVIDIA's is on the bus, even if its driver is yet to come.
has_gpu() {
  local device
  for device in "${ROOT}"/sys/bus/pci/devices/*; do
    [[ -r ${device}/vendor && $(<"${device}/vendor") == 0x10de ]] || continue
    [[ $(<"${device}/class") != 0x03* ]] || return 0
  done
  return 1
}

# Sets `wheel` to a local file, from the metadata key and the one with its checksum.
fetch_wheel() {
  local key=$1 source expected found
  source=$(metadata "${key}")
  expected=$(metadata "${key}-sha256")
  [[ ${expected} =~ ^[0-9a-fA-F]{64}$ ]] ||
    fail "${key} needs ${key}-sha256, the 64 digits that sha256sum prints."
  wheel=${work}/${source##*/}
  case ${source} in
    gs://*.whl) retry gcloud storage cp "${source}" "${wheel}" ;;
    /*.whl) cp "${source}" "${wheel}" ;;
    *) fail "${key} is '${source}', but must be a gs:// URI or a path of a .whl file." ;;
  esac
  found=$(sha256sum <"${wheel}")
  [[ ${found%% *} == "${expected,,}" ]] ||
    fail "${source} has the checksum ${found%% *}, and not ${expected}. Nothing was installed."
}

# Sets `wheel` to a local file. Headrace is not on PyPI, where anyone could take its name.
fetch_release() {
  local index
  index=$(metadata headrace-index-url)
  [[ ${index} =~ ^(https?|file)://[^@[:space:]]+$ ]] ||
    fail "headrace-version needs headrace-index-url, the URL of your own index, without a password."
  PIP_CONFIG_FILE=/dev/null retry "${PYTHON}" -m pip --isolated download --quiet --no-deps \
    --only-binary :all: --index-url "${index}" --dest "${work}" "$1"
  wheel=$(echo "${work}"/*.whl)
}

install_mpi() {
  command -v mpirun >/dev/null && return
  if command -v apt-get >/dev/null; then
    retry apt-get -qq update
    DEBIAN_FRONTEND=noninteractive retry apt-get -qq install --no-install-recommends openmpi-bin
  else
    retry dnf -q -y install openmpi
  fi
}

# Makes standard input this action's block of the file, and leaves the rest.
set_block() {
  local file=${ROOT}$1
  mkdir -p "${file%/*}"
  touch "${file}"
  {
    awk -v begin="${BEGIN}" -v end="${END}" \
      '$0 == begin { inside = 1 } !inside { print } $0 == end { inside = 0 }' "${file}"
    echo "${BEGIN}"
    cat
    echo "${END}"
  } >"${work}/block"
  cat "${work}/block" >"${file}"
}

shell_lines() {
  local entry value
  for entry in "${variables[@]}"; do
    value=${entry#*=}
    printf "export %s='%s'\n" "${entry%%=*}" "${value//\'/\'\\\'\'}"
  done
  # For libhdfs in a driver. YARN gives the executors their own.
  [[ -d ${ROOT}/usr/lib/hadoop ]] || return 0
  cat <<'EOF'
export CLASSPATH="${CLASSPATH:-$(hadoop classpath --glob)}"
EOF
}

spark_lines() {
  local entry prefix
  for entry in "${variables[@]}"; do
    for prefix in spark.executorEnv spark.yarn.appMasterEnv; do
      printf '%s.%s\n' "${prefix}" "${entry//\\/\\\\}"
    done
  done
}

self_check() {
  "${PYTHON}" -I - "$@" <<'EOF'
import importlib
import sys

import headrace as hr

rows = {"x": list(range(200)), "y": [each >= 100 for each in range(200)]}
model = hr.GradientBoostedTrees(label="y", num_trees=5).train(rows, workers=2, quiet=True)
assert model.evaluate(rows)["accuracy"] > 0.95
for package in sys.argv[1:]:
    importlib.import_module(package.partition("==")[0])
print(f"Headrace {hr.__version__} is installed for {sys.executable}, and trains on two workers.")
EOF
}

main() {
  local source release mpi wheel='' packages=() variables=()
  [[ -x ${METADATA} ]] || fail "There is no ${METADATA}. This action is for Dataproc's nodes."
  [[ -x ${PYTHON} ]] || fail "There is no ${PYTHON}. Set HEADRACE_PYTHON to Spark's Python."
  work=$(mktemp -d)
  trap 'rm -rf "${work}"' EXIT

  # Every key is checked before anything is changed.
  warn_of_old_keys
  source=$(metadata headrace-wheel)
  want headrace-version headrace
  release=${packages[*]} packages=()
  if [[ -n ${source} && -n ${release} || -z ${source}${release} ]]; then
    fail "Set one of the metadata keys headrace-wheel and headrace-version."
  fi
  want pytorch-version torch
  want torch-version torch
  want torchvision-version torchvision
  want tensorflow-version tensorflow
  want keras-version keras
  want jax-version jax
  mpi=$(metadata install-mpi)
  [[ ${mpi,,} =~ ^(true|false|)$ ]] || fail "install-mpi is '${mpi}', but must be true or false."
  if [[ -d ${ROOT}/usr/lib/hadoop ]]; then
    variables=(HADOOP_HOME=/usr/lib/hadoop ARROW_LIBHDFS_DIR=/usr/lib/hadoop/lib/native)
  fi
  read_variables
  if has_gpu && [[ -n $(metadata headrace-cuda-wheel) ]]; then
    fetch_wheel headrace-cuda-wheel
  else
    if has_gpu; then echo "Warning: this node has a GPU, but headrace-cuda-wheel is not set." >&2; fi
    if [[ -n ${source} ]]; then fetch_wheel headrace-wheel; else fetch_release "${release}"; fi
  fi

  # Spark's Arrow batches need these two. Those that the image has stay as they are.
  packages+=(pandas pyarrow)
  pip_install "${wheel}" "${packages[@]}"
  # pip would keep another build of the same version.
  pip_install --force-reinstall --no-deps "${wheel}"
  [[ ${mpi,,} != true ]] || install_mpi

  shell_lines | set_block /etc/profile.d/headrace.sh
  shell_lines | set_block /etc/spark/conf/spark-env.sh
  spark_lines | set_block /etc/spark/conf/spark-defaults.conf
  self_check "${packages[@]}"
}

main

#!/bin/sh
# Installs those of the servers that the tests start which are not on PATH, into the folder given.
set -eu
folder=$(realpath -m "$1")

from_conda_forge() {
  for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
      "$installer" create --yes --quiet --prefix "$folder/$1" --override-channels \
        --channel conda-forge "$2"
      ln -sf "$folder/$1/bin/$1" "$folder/bin/$1"
      return
    fi
  done
  echo "The tests need '$1', from $2. Put it on PATH, or install micromamba, mamba or conda to" \
    "have it fetched." >&2
  exit 1
}

# Unpacked and not installed, which would need root and start a service.
# Takes the program's path, a library that it needs, and the packages.
from_debian() {
  path=$1 library=$2 name=$(basename "$1")
  shift 2
  "$(dirname "$0")/../cmake/unpack_packages.sh" "$folder/$name" "$@"
  libraries=$(dirname "$(find "$folder/$name" -name "$library.so*" | head -n 1)")
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" \
    "$folder/$name/$path" >"$folder/bin/$name"
  chmod +x "$folder/bin/$name"
}

mkdir -p "$folder/bin"
command -v weed >/dev/null || from_conda_forge weed 'seaweedfs>=4.09'
if ! command -v redis-server >/dev/null; then
  if command -v apt-get >/dev/null; then
    from_debian usr/bin/redis-server libjemalloc redis-server redis-tools
  else
    from_conda_forge redis-server redis-server
  fi
fi
if ! command -v sshd >/dev/null; then
  if command -v apt-get >/dev/null; then
    from_debian usr/sbin/sshd libwrap openssh-server
  else
    from_conda_forge sshd openssh
  fi
fi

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
redis_from_debian() {
  "$(dirname "$0")/../cmake/unpack_packages.sh" "$folder/redis" redis-server redis-tools
  libraries=$(dirname "$(find "$folder/redis" -name 'libjemalloc.so*' | head -n 1)")
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" \
    "$folder/redis/usr/bin/redis-server" >"$folder/bin/redis-server"
  chmod +x "$folder/bin/redis-server"
}

mkdir -p "$folder/bin"
command -v weed >/dev/null || from_conda_forge weed 'seaweedfs>=4.09'
if ! command -v redis-server >/dev/null; then
  if command -v apt-get >/dev/null; then
    redis_from_debian
  else
    from_conda_forge redis-server redis-server
  fi
fi

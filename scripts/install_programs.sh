#!/bin/sh
# Usage: install_programs.sh FOLDER PROGRAM...
#
# Installs those of the programs that are not on PATH into FOLDER, with commands in FOLDER/bin.
set -eu
folder=$(realpath -m "$1")
shift

# Takes the program, its package, and any other programs of that package.
from_conda_forge() {
  name=$1 package=$2
  shift 2
  for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
      "$installer" create --yes --quiet --prefix "$folder/$name" --override-channels \
        --channel conda-forge "$package" >/dev/null
      for each in "$@" "$name"; do ln -sf "$folder/$name/bin/$each" "$folder/bin/$each"; done
      return
    fi
  done
  echo "'$name' is missing. Put it on PATH, or install micromamba, mamba or conda to have" \
    "$package fetched." >&2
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
manager=$(command -v apt-get >/dev/null && echo apt || echo none)
for program; do
  command -v "$program" >/dev/null && continue
  case $program:$manager in
    ccache:apt) from_debian usr/bin/ccache libhiredis ccache ;;
    redis-server:apt) from_debian usr/bin/redis-server libjemalloc redis-server redis-tools ;;
    sshd:apt) from_debian usr/sbin/sshd libwrap openssh-server ;;
    sshd:*) from_conda_forge sshd openssh ;;
    weed:*) from_conda_forge weed 'seaweedfs>=4.09' ;;
    java:*) from_conda_forge java 'openjdk=17' ;;
    mpicxx:*) from_conda_forge mpicxx 'openmpi=4.1.6=h*' mpirun mpiexec ;;
    *) from_conda_forge "$program" "$program" ;;
  esac
done

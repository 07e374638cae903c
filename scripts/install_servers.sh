#!/bin/sh
# Installs the servers that the tests start, from conda-forge, into the folder given.
set -eu

for installer in micromamba mamba conda; do
  if command -v "$installer" >/dev/null; then
    exec "$installer" create --yes --quiet --prefix "$PWD/$1" --override-channels \
      --channel conda-forge 'seaweedfs>=4.09'
  fi
done
echo "The tests need SeaweedFS as their S3 server. Put its 'weed' on PATH, or install" \
  "micromamba, mamba or conda to have it fetched." >&2
exit 1

#!/bin/sh
# Usage: unpack_packages.sh FOLDER PACKAGE...
#
# Unpacks Debian packages, and the libraries that they name, into FOLDER. Needs no root and changes
# nothing outside FOLDER: apt gets private lists and a private cache, and still checks signatures.
set -eu

folder=$1
shift
state=$folder/apt
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$state/cache/archives/partial" "$state/downloads"

# The system's hooks would clean or refresh the system's own cache.
cat >"$state/apt.conf" <<CONF
Dir::State::Lists "$state/lists";
Dir::Cache "$state/cache";
Dir::Cache::pkgcache "pkgcache.bin";
Acquire::Languages "none";
APT::Sandbox::User "$(id -un 2>/dev/null || echo root)";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF

# One unreachable source should not stop the build. A missing package does, below.
apt-get -qq -c "$state/apt.conf" update || true

libraries_of() {
  apt-cache -c "$state/apt.conf" depends --important "$@" |
    awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 !~ /^lib(c6|gcc|stdc)/ { print $2 }'
}

# A -dev package holds only a link to its shared library, which is in a package that it depends on.
# It may depend on other -dev packages too.
libraries=
next=$*
while [ -n "$next" ]; do
  # shellcheck disable=SC2086 # One argument for each package.
  found=$(libraries_of $next)
  libraries="$libraries $found"
  next=$(echo "$found" | grep -e '-dev$' || true)
done

cd "$state/downloads"
# shellcheck disable=SC2086 # One argument for each library.
apt-get -qq -c "$state/apt.conf" download "$@" $libraries
for package in ./*.deb; do
  dpkg -x "$package" "$folder"
done

#!/bin/sh
# Puts an installation under a prefix.
# Usage: stage.sh PROGRAMS_DIR SHARE_DIR PREFIX
set -eu
programs=$1 share=$2 prefix=$3
here=$(dirname "$0")
umask 022

mkdir -p "$prefix/bin" "$prefix/share/doc/mcp"
cp -R "$share/." "$prefix/share/"
cp -R "$here/../../README.md" "$here/../../LICENSE" "$here/../../docs" "$here/../examples" "$prefix/share/doc/mcp/"
# install replaces a file, and so leaves a program that is running alone.
install -m 755 "$programs/mcp" "$prefix/bin/"
[ -e "$programs/mcp-agent" ] || exit 0

mkdir -p "$prefix/lib/systemd/system" "$prefix/lib/mcp"
install -m 755 "$programs/mcp-agent" "$programs/mcp-master" "$prefix/bin/"
install -m 644 "$here"/*.service "$prefix/lib/systemd/system/"
install -m 755 "$here/setup.sh" "$prefix/lib/mcp/"

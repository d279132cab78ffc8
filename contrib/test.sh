#!/bin/sh
# Runs the tests, after installing what they need where that is possible.
# Usage: test.sh CACHE_DIR [go test arguments]
set -eu
cache=$1
mkdir -p "$cache"
shift

packages="podman runc netavark aardvark-dns iptables iproute2 nftables catatonit busybox-static bind9-dnsutils dropbear-bin openssh-client openssh-sftp-server restic btrfs-progs zstd git make systemd man-db wrk libpcre2-8-0 jq chromium fonts-dejavu-core gcc libc6-dev mmdebstrap apache2-utils tcpdump nghttp2-client libwrap0 curl openssl"

install() {
	missing=
	for package in $packages; do
		dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed || missing="$missing $package"
	done
	[ -n "$missing" ] || [ ! -d "$cache/docker" ] || [ ! -d "$cache/proxies" ] || [ ! -d "$cache/bind" ] || [ ! -d "$cache/sshd" ] || return 0
	apt-get update -qq
	# shellcheck disable=SC2086
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
	[ -d "$cache/docker" ] || unpack docker docker.io containerd tini
	[ -d "$cache/proxies" ] || unpack proxies caddy nginx
	[ -d "$cache/bind" ] || unpack bind bind9
	[ -d "$cache/sshd" ] || unpack sshd openssh-server
}

# Servers are unpacked and not installed, so that none starts on this machine.
unpack() {
	name=$1
	shift
	staging=$(mktemp -d "$cache/unpack.XXXXXX")
	(
		cd "$staging"
		apt-get download -qq -o APT::Sandbox::User=root "$@"
		[ "$name" != docker ] || apt-get download -qq -o APT::Sandbox::User=root docker-cli 2>/dev/null || true # newer releases split it off
		for deb in *.deb; do dpkg -x "$deb" . && rm "$deb"; done
	)
	chmod 755 "$staging"
	mv "$staging" "$cache/$name"
}

# The base image of the example notes, with its packages installed, since no test reaches a registry or a mirror.
debian() {
	wanted=$(sed -n 's/.*--no-install-recommends \([^&]*\) &&.*/\1/p' contrib/examples/notes/notes/*/Containerfile | xargs)
	[ "$(cat "$cache/debian/usr/packages" 2>/dev/null)" != "$wanted" ] || return 0
	mkdir -p "$cache/debian/usr"
	apt-get update -qq
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | head -n 1)
	release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	[ -n "$mirror" ] || { rm -r "$cache/debian"; return 0; }
	# shellcheck disable=SC2016
	mmdebstrap --quiet --variant=apt --include="$wanted" \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--customize-hook='cd "$1" && rm -rf etc/apt/sources.list usr/lib/*/libLLVM* usr/lib/*/libz3* usr/lib/postgresql/*/lib/llvmjit* usr/lib/postgresql/*/lib/bitcode usr/share/i18n var/lib/postgresql/*' \
		"$release" "$cache/debian/usr/root.tar" "deb $mirror $release main"
	echo "$wanted" >"$cache/debian/usr/packages"
}

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
	install
	debian
fi

# A current restic beside Debian's, rclone as an S3 server, oauth2-proxy to sign in at, and Docker Compose and Traefik to compare with.
from_conda="restic rclone docker-compose oauth2-proxy traefik"
if [ "$(cat "$cache/conda/usr/done" 2>/dev/null)" != "$from_conda" ] && command -v micromamba >/dev/null; then
	rm -rf "$cache/conda"
	# shellcheck disable=SC2086
	micromamba create --quiet --yes --prefix "$cache/conda/usr" --channel conda-forge $from_conda >/dev/null
	echo "$from_conda" >"$cache/conda/usr/done"
fi

MCP_LEFT_OUT=$(mktemp)
export MCP_LEFT_OUT
trap 'rm -f "$MCP_LEFT_OUT"' EXIT

status=0
go test -race -count=1 -parallel 4 -timeout 70m "$@" || status=$?

if [ -s "$MCP_LEFT_OUT" ]; then
	printf '\n======== NOT EVERYTHING WAS TESTED. LEFT OUT: ========\n'
	sort "$MCP_LEFT_OUT"
	printf '======== Run make test as root on Debian or Ubuntu to test it all. ========\n'
fi
exit "$status"

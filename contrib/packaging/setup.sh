#!/bin/sh
# Makes the users and directories that mcp's systemd units need. It can be run again.
set -eu

for name in mcp-master mcp-agent; do
	getent passwd $name >/dev/null || useradd --system --user-group --home-dir /var/lib/$name --shell /usr/sbin/nologin $name
	[ -d /var/lib/$name ] || install -d -m 700 -o $name -g $name /var/lib/$name
done

# Rootless podman maps a container's users to a range that nobody else has.
for kind in uid gid; do
	touch /etc/sub$kind
	grep -q '^mcp-agent:' /etc/sub$kind && continue
	first=$(awk -F: 'BEGIN { n = 100000 } $2 + $3 > n { n = $2 + $3 } END { print n }' /etc/sub$kind)
	usermod --add-sub${kind}s "$first-$((first + 65535))" mcp-agent
done

# The user's own systemd starts at boot, and has podman's socket before the agent looks for it.
mkdir -p /etc/systemd/system/mcp-agent.service.d
uid=$(id -u mcp-agent)
cat >/etc/systemd/system/mcp-agent.service.d/user.conf <<END
[Unit]
Wants=user@$uid.service
After=user@$uid.service

[Service]
Environment=XDG_RUNTIME_DIR=/run/user/$uid
END
# Before systemd 252 a user gets no cpu controller, which cpus needs.
mkdir -p "/etc/systemd/system/user@$uid.service.d"
printf '[Service]\nDelegate=pids memory cpu\n' >"/etc/systemd/system/user@$uid.service.d/mcp.conf"
runuser -u mcp-agent -- sh -c 'cd /var/lib/mcp-agent && wants=.config/systemd/user/sockets.target.wants && mkdir -p $wants && ln -sf /usr/lib/systemd/user/podman.socket $wants/'

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	loginctl enable-linger mcp-agent || echo "mcp: without lingering, rootless podman has no limits on memory and CPU" >&2
fi

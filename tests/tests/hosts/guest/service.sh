#!/bin/sh
set -eux

# Busybox's shell would prefer its own.
ip() { /usr/bin/ip "$@"; }
gets_through() { ip netns exec client ping -c 1 -W 1 198.18.0.1; }
assert_blocked() { if gets_through; then exit 1; fi; }
shows() { [ "$(systemctl show --value --property "$1" throttle)" = "$2" ]; }

ip netns add client
ip link add eth0 up type veth peer name eth0 netns client
ip address add 198.18.0.1/24 dev eth0
ip -n client address add 198.18.0.2/24 dev eth0
ip -n client link set eth0 up
echo operators:x:500: >>/etc/group

# The queue and the group need the most from the sandbox.
cat >/etc/throttle/throttle.toml <<END
interfaces = ["eth0"]
group = "operators"
busy_page = "busy.html"

[[service]]
name = "api"
port = 8080
queue = { wait = "50ms" }

[[service]]
socket = "/run/app.sock"
END
# A reload fails if the sandbox hides this.
echo '<p>Back soon' >/etc/throttle/busy.html
# Emulation makes the verifier many times slower, and the guest has no journal.
mkdir -p /etc/systemd/system/throttle.service.d
cat >/etc/systemd/system/throttle.service.d/guest.conf <<END
[Service]
WatchdogSec=2min
TimeoutStartSec=2min
StandardOutput=append:/run/throttle.log
END
trap 'cat /run/throttle.log' EXIT

/package/postinst configure
systemctl start throttle
throttle status
[ "$(stat -c '%G %a' /var/lib/throttle)" = 'operators 2750' ]
ip tuntap show | grep tap

# The sandbox lets it see reads, and the cgroup of a server, which here is this script's.
mkdir /tmp/site
echo ok >/tmp/site/index.html
httpd -p 8080 -h /tmp/site
is_measured() { throttle status --json | grep -Eq "\"$1\": ?[0-9]"; }
requests=0
until is_measured queue_ms && is_measured cpu_ms; do
    [ $((requests += 1)) -le 30 ]
    ip netns exec client wget -qO- http://198.18.0.1:8080/
done

# This kernel is too old for the second service.
until throttle status --json | grep -q sockets_unsupported; do sleep 1; done

throttle block 198.18.0.2
systemctl reload throttle
assert_blocked

cp /usr/bin/throttle /usr/bin/throttle.new
mv /usr/bin/throttle.new /usr/bin/throttle
/package/postinst configure
pid=$(systemctl show --value --property MainPID throttle)
[ "$(readlink "/proc/$pid/exe")" = /usr/bin/throttle ]
shows NRestarts 0
assert_blocked

# The daemon that follows the crash has the drop-in for --auto, and takes the client for a container.
ip netns exec client unshare --pid --fork sh -c 'sleep 600 | nc -l -p 7000' &
cp /usr/share/throttle/auto.conf /etc/systemd/system/throttle.service.d
systemctl daemon-reload
systemctl kill --signal=KILL throttle
assert_blocked
until shows NRestarts 1 && shows SubState running; do
    shows NRestarts 0 || shows NRestarts 1
    sleep 1
done
throttle events | grep 'adopted maps'
throttle status | tee /tmp/status
grep -q -- '-7000' /tmp/status
grep -q '/eth0 .*admission' /tmp/status

/package/prerm remove
gets_through
shows Result success
if grep /run/throttle /proc/mounts; then exit 1; fi

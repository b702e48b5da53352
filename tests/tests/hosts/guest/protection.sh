#!/bin/sh
set -eux
uname -r | grep '^6\.1\.'

# Doctor has the kernel verify every program; the end of its log says why one was refused.
/usr/bin/ip link add eth0 up type veth peer name eth1
/usr/bin/ip address add 198.18.0.1/24 dev eth0
/usr/bin/tc qdisc add dev eth0 ingress
RUST_LOG=throttle=debug throttle doctor >/tmp/report 2>/tmp/log || true
if grep -B 30 'verification time' /tmp/log; then exit 1; fi
cat /tmp/report
grep -q 'accepts every program' /tmp/report
grep -q 'queue time can be measured' /tmp/report
grep -q 'Unix socket cannot be protected.*Linux 6.7' /tmp/report
grep -q '^problem .*ingress. qdisc' /tmp/report

THROTTLE_BINARY=/usr/bin/throttle host-tests --exact --include-ignored \
    containers::programs_inside_a_container_go_with_the_daemon \
    direct_return::refusals_bypass_an_ipip_or_gue_tunnel \
    lifecycle::a_crash_opens_no_gap_and_a_stop_leaves_nothing \
    measuring::queue::each_request_of_a_connection_has_its_own_wait_even_after_a_syn_cookie | tee /tmp/results
grep -q 'ok. 4 passed' /tmp/results

#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. Its last argument is the program that takes over; before it come any
# options that this kernel does not know.
set -e
/bin/busybox --install -s /bin
export PATH=/usr/bin
mkdir -p /proc /sys /dev /tmp /run /etc /var/tmp /var/lib
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
    insmod "$module"
done
echo root:x:0:0:root:/:/bin/sh >/etc/passwd
echo root:x:0: >/etc/group
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
shift $(($# - 1))
exec "$1"

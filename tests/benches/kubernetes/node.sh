#!/bin/bash
# Runs containerd and kubelet as the first process of new mount, pid, IPC and UTS namespaces, in the current folder.
# Arguments: the name of the node's cgroup, and then kubelet with its own.
set -eu

# Only the node's own cgroups are in view, as the root of each hierarchy.
if [ "$1" != entered ]; then
    while IFS=: read -r _ controllers path; do
        case $controllers in
            '') tree=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) ;;
            *) tree=/sys/fs/cgroup/${controllers#name=} ;;
        esac
        folder=$tree${path%/}/$1
        mkdir "$folder"
        echo "$folder" >>cgroups
        if [ "$controllers" = cpuset ]; then
            cat "$folder/../cpuset.cpus" >"$folder/cpuset.cpus"
            cat "$folder/../cpuset.mems" >"$folder/cpuset.mems"
        fi
        echo $$ >"$folder/cgroup.procs"
    done <<<"$(cat /proc/self/cgroup)"
    shift
    exec unshare --cgroup bash "$0" entered "$@"
fi
shift
umount --lazy /sys
mount -nt sysfs -o ro sysfs /sys
if grep -qv '^0::' /proc/self/cgroup; then
    mount -nt tmpfs cgroups /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        name=${controllers#name=}
        mkdir "/sys/fs/cgroup/${name:-unified}"
        case $controllers in
            '') mount -nt cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
            name=*) mount -nt cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/$name" ;;
            *) mount -nt cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$name" ;;
        esac
    done </proc/self/cgroup
else
    mount -nt cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
fi

# Kubelet insists on these settings of the whole machine. It is shown them, and can write only the network's.
mount -n --bind /proc/sys /proc/sys
mount -n --bind /proc/sys/net /proc/sys/net
mount -no remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    shown=$(mktemp --tmpdir=.)
    echo "${setting#*=}" >"$shown"
    mount -n --bind "$shown" "/proc/sys/${setting%=*}"
done

for folder in /run /var/lib /var/log; do mount -nt tmpfs state $folder; done
mount -n --make-rshared /
hostname node1

containerd --config containerd.toml 2>containerd.log &
until ctr --namespace k8s.io images import --no-unpack images.tar; do sleep 0.2; done
"$@" 2>kubelet.log

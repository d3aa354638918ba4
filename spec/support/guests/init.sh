#!/bin/sh
# A guest's first process: runs each line of /batches as busted's arguments, then powers off.
export PATH=/usr/bin:/usr/sbin:/busybox HOME=/root
export PERFBPF_EMULATED=1 PERFBPF_BUILD=/perfbpf/build PERFBPF_RESULTS=/tmp/results
export LUA_PATH='/perfbpf/lua/?.lua;/perfbpf/lua/?/init.lua;/perfbpf/?.lua;;'
export LUA_CPATH='/perfbpf/build/?.so;;'
[ ! -e /only ] || export PERFBPF_ONLY=/only

busybox mkdir /busybox
/bin/busybox --install -s /busybox
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
busybox mount -t tracefs tracefs /sys/kernel/tracing
busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup
# New groups get the perf_event controller only once this file has been written.
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
busybox mount -t bpf bpf /sys/fs/bpf
busybox mkdir /dev/pts
busybox mount -t devpts devpts /dev/pts
busybox ln -s /proc/self/fd /dev/fd
busybox ln -s fd/0 /dev/stdin
busybox ln -s fd/1 /dev/stdout
busybox ln -s fd/2 /dev/stderr
busybox chmod 755 /
busybox chmod 1777 /tmp
busybox ip link set lo up
busybox insmod /loop.ko

cpus=/sys/devices/system/cpu
[ ! -e $cpus/cpu3 ] || echo 0 >$cpus/cpu2/online
echo "Linux $(uname -rm), CPUs $(cat $cpus/online) online of $(cat $cpus/possible)"

cd /perfbpf || exit
while read -r batch; do
  : >$PERFBPF_RESULTS
  eval "timeout -s KILL 600 lua5.4 spec/support/busted.lua $batch" </dev/null
  status=$?
  echo
  cat $PERFBPF_RESULTS
  # busted also exits with 1 when it could not start at all.
  if [ $status != 0 ] && ! grep -q '^result:.failed' $PERFBPF_RESULTS; then
    printf 'result:\tfailed\t\t%s\tbusted\t\texited with status %s\n' "$batch" $status
  fi
done </batches

echo "The guest has finished."
busybox reboot -f

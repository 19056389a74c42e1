#!/usr/bin/env bash
# Run a command while a private one-node Slurm is up on the loopback interface:
#     scripts/with_slurm.sh pytest -k slurm
# Needs root and Debian's slurm-wlm. Everything lives in a temporary folder, and stops when the command ends.
set -euo pipefail

folder=$(mktemp -d)
chmod 755 "$folder"
daemons=()
stop() {
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$folder"
}
trap stop EXIT

read -r controller_port node_port < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(server.getsockname()[1] for server in held))')
mkdir "$folder/state" "$folder/spool"
cat >"$folder/slurm.conf" <<CONF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=ALL Default=YES
CONF
echo "CgroupPlugin=cgroup/v1" >"$folder/cgroup.conf"
export SLURM_CONF=$folder/slurm.conf UNIDA_TEST_SLURM=1

mungekey --create --keyfile="$folder/munge.key"
munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munged.pid" --seed-file="$folder/munged.seed" 2>"$folder/munged.log" &
daemons+=($!)
for _ in {1..50}; do [ -S "$folder/munge.socket" ] || sleep 0.1; done
slurmctld -D -c 2>"$folder/slurmctld.log" &
daemons+=($!)
slurmd -D -N localhost 2>"$folder/slurmd.log" &
daemons+=($!)

for _ in {1..30}; do
    if [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
echo "Slurm did not start. Its logs end:" >&2
tail "$folder"/*.log >&2
exit 1

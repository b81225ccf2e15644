#!/usr/bin/env bash
# One study on a Ray cluster inside a Slurm allocation. With fairtrial's environment active, and on shared storage:
#   sbatch deploy/slurm.sbatch study.yaml --out runs/mine
# The arguments are those of `fairtrial run`. A job that is requeued or submitted again resumes the study.
#SBATCH --job-name=fairtrial
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Other users share the network. srun passes the token on in the environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://

# Decoded images are read at random, so they belong on each node's own disk and not in a shared home.
export FAIRTRIAL_CACHE=${FAIRTRIAL_CACHE:-/tmp/fairtrial-$UID}
# Ray's sockets lie in here, and their paths may have 107 bytes, which a long $TMPDIR would pass.
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID

# This script runs on the allocation's first node. Slurm's name for it need not resolve, but its address does.
head=$SLURMD_NODENAME
host=$(scontrol show node "$head" | grep -oP 'NodeAddr=\K\S+')
port=$((20000 + SLURM_JOB_ID % 10000))
own_share=(--num-cpus="$SLURM_CPUS_PER_TASK" --block)
step=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
  ray start --head --port="$port" --include-dashboard=false "${own_share[@]}" &
timeout 300 bash -c "until ray status --address=$host:$port >/dev/null 2>&1; do sleep 2; done" \
  || { echo "Ray's head did not start within 5 minutes." >&2; exit 1; }

workers=$((SLURM_JOB_NUM_NODES - 1))
if ((workers > 0)); then
  "${step[@]}" --nodes="$workers" --ntasks="$workers" --exclude="$head" \
    --kill-on-bad-exit ray start --address="$host:$port" "${own_share[@]}" &
fi

# The study counts the nodes when it starts.
python - "$host:$port" "$SLURM_JOB_NUM_NODES" "$!" <<'PYTHON'
import sys
import time

import psutil
import ray

address, wanted, last_step = sys.argv[1:]
ray.init(address)
deadline = time.monotonic() + 600
while (joined := sum(node["Alive"] for node in ray.nodes())) < int(wanted):
    if time.monotonic() > deadline or not psutil.pid_exists(int(last_step)):
        sys.exit(f"Only {joined} of {wanted} nodes joined Ray. What `ray start` said is above.")
    time.sleep(2)
PYTHON

# Slurm ends Ray's steps when this returns.
fairtrial run "$@" --address "$host:$port"

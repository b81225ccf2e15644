#!/usr/bin/env bash
# One study on a Ray cluster inside a Slurm allocation. With fairtrial's environment active, and on shared storage:
#   sbatch deploy/slurm.sbatch study.yaml --out runs/mine
# The arguments are those of `fairtrial run`. A job that is requeued or submitted again resumes the study.
#SBATCH --job-name=fairtrial
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Other users share the network. srun passes the token on in the environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://

# This script runs on the allocation's first node.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
own_share=(--num-cpus="$SLURM_CPUS_PER_TASK" --block)
step=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
  ray start --head --port="$port" --include-dashboard=false "${own_share[@]}" &
timeout 300 bash -c "until ray health-check --address=$head:$port; do sleep 2; done"

workers=$((SLURM_JOB_NUM_NODES - 1))
if ((workers > 0)); then
  "${step[@]}" --nodes="$workers" --ntasks="$workers" --exclude="$head" \
    ray start --address="$head:$port" "${own_share[@]}" &
fi

# The study counts the nodes when it starts.
timeout 600 python - "$head:$port" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys
import time

import ray

ray.init(sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(2)
PYTHON

# Slurm ends Ray's steps when this returns.
fairtrial run "$@" --address "$head:$port"

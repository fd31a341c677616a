#!/usr/bin/env bash
# A Slurm job on two nodes with one GPU each: sbatch examples/slurm.sh DATA RUN
# It has not been run under Slurm. DATA, RUN and the Python environment must be on shared storage.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --signal=B:TERM@120
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off:
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
# With this file in its home, the head does not probe cloud metadata addresses.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml

head=$(hostname)
size=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus 1 --block)
srun --nodes=1 --nodelist="$head" ray start --head --port 6379 --include-dashboard=false "${size[@]}" &
sleep 20
srun --nodes=$((SLURM_JOB_NUM_NODES - 1)) --exclude="$head" ray start --address "$head:6379" "${size[@]}" &
sleep 20

# exec, so that Slurm's signal reaches the run, which saves before it stops. Submit it again to go on.
exec thoraxrl train classify "$1" --out "$2" --preset gpu --resume \
  --address "$head:6379" --learners "$SLURM_JOB_NUM_NODES"

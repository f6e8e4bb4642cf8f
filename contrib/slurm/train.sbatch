#!/bin/bash
# Usage: sbatch [SBATCH_OPTION...] train.sbatch [TORCHRUN_OPTION...] SCRIPT [ARGUMENT...]
# Trains through Weir, in a job of the tenant 'vision'. The nodes add for each other, through the
# 'weir serve' that runs on each; WEIR_ADDR, if you set it, names boxes that take a share. See
# docs/start/deploy-training.md, which also says how far this has been tested.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
set -eu

export WEIR_KEY_FILE=${WEIR_KEY_FILE:-/etc/weir/vision.key}
export WEIR_JOB=vision/$SLURM_JOB_ID
# Fail if Weir cannot be used, instead of going on more slowly without it.
export WEIR_FALLBACK=${WEIR_FALLBACK:-0}

# Slurm runs this on the first node. Jobs that share that node need different ports.
meeting_point=$(hostname):$((20000 + SLURM_JOB_ID % 10000))

# In some versions of Slurm, srun does not inherit --cpus-per-task.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
	torchrun --nnodes "$SLURM_JOB_NUM_NODES" \
	--rdzv_backend c10d --rdzv_id "$SLURM_JOB_ID" --rdzv_endpoint "$meeting_point" "$@"

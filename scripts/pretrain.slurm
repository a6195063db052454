#!/bin/bash
# sbatch scripts/pretrain.slurm RECIPE [key=value ...]
# Two minutes before the time limit the ranks get SIGTERM, save and stop. Submitting again carries on.
#SBATCH --job-name=gofa
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
set -euo pipefail

# The launcher would kill the ranks 30 s after the signal. Before torch 2.13 it always does.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=115
MAIN_HOST=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MAIN_HOST
srun bash -c 'exec accelerate launch --config_file configs/accelerate/multi_node.yaml \
  --num_machines "$SLURM_NNODES" --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$MAIN_HOST" scripts/pretrain.py "$@"' launch "$@"

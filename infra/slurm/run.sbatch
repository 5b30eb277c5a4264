#!/usr/bin/env bash
# Usage: sbatch run.sbatch IMAGE.sif STUDY_FOLDER [OPTION OF `slidegate run`...]
# If the time runs out, submit the same line again: finished work is kept.
#SBATCH --job-name=slidegate
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --gres=gpu:1
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

usage="Usage: sbatch run.sbatch IMAGE.sif STUDY_FOLDER"
image=$(realpath --canonicalize-existing -- "${1:?$usage}")
# Apptainer mounts the working folder and your home. Name other folders in APPTAINER_BIND.
cd -P -- "${2:?$usage}"
shift 2

export HF_HUB_OFFLINE=1
# Ray would count the node's CPUs, not the job's.
export RAY_OVERRIDE_RESOURCES="{\"CPU\": $SLURM_CPUS_PER_TASK}"
# Environment modules set these, and the host's packages would replace the image's.
unset PYTHONHOME PYTHONPATH

# With exec, Slurm's warning two minutes before the limit reaches Slidegate.
exec apptainer exec --nv "$image" slidegate run . "$@"

#!/usr/bin/env bash
# Runs `transzero train` or `transzero sweep` on all hosts of a TPU pod or a Slurm job. It is untried on either.
#
#   experiments/pod.sh tpu NAME ZONE train --config=cub --workdir=gs://BUCKET/cub --config.data.root=/mnt/data
#   sbatch --nodes=2 --gpus-per-node=4 experiments/pod.sh slurm sweep rates.py --workdir=/shared/runs/rates
#
# Each host needs the package installed, and the data and a sweep's file at the same path. Without a command, it
# trains. After a pre-emption, Slurm starts the job again; on a TPU pod, repeat the command.
#
# One task has a whole node: its cards, and its cores to decode photos with. sbatch's own flags override these.
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail

case "${1:-}:$#" in
tpu:[1-3] | slurm:1) platform= ;;
tpu:*) platform=tpu name=$2 zone=$3 && shift 3 ;;
slurm:*) platform=slurm && shift ;;
*) platform= ;;
esac
[[ ${1:-} == train || ${1:-} == sweep ]] || set -- train "$@"
command=(python3 -m transzero_jax.cli "$@" --distributed)

case $platform in
tpu)
    exec gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="$(printf '%q ' "${command[@]}")"
    ;;
slurm)
    # srun does not take over the job's cores for a task.
    cores=${SLURM_CPUS_PER_TASK:-$((${SLURM_CPUS_ON_NODE:?start this with sbatch} / ${SLURM_NTASKS_PER_NODE:-1}))}
    exec srun --kill-on-bad-exit --cpus-per-task="$cores" "${command[@]}"
    ;;
*)
    echo "usage: $0 tpu NAME ZONE [train|sweep] FLAGS... | slurm [train|sweep] FLAGS..." >&2
    exit 2
    ;;
esac

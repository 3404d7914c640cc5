#!/usr/bin/env bash
# Trains one run on all hosts of a TPU pod or a Slurm job. It is untried on that hardware.
#
#   experiments/pod.sh tpu NAME ZONE --config=cub --workdir=gs://BUCKET/cub --config.data.root=/mnt/data
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --requeue --signal=TERM@120 \
#       experiments/pod.sh slurm --config=cub --workdir=/shared/runs/cub --config.data.root=/shared/data
#
# Each host needs the package installed, and the data at the same path. After a pre-emption, repeat the command.
set -euo pipefail

case "${1:-}" in
tpu)
    exec gcloud compute tpus tpu-vm ssh "$2" --zone="$3" --worker=all \
        --command="python3 -m transzero_jax.main --distributed $(printf '%q ' "${@:4}")"
    ;;
slurm)
    exec srun --kill-on-bad-exit python3 -m transzero_jax.main --distributed "${@:2}"
    ;;
*)
    echo "usage: $0 tpu NAME ZONE FLAGS... | slurm FLAGS..." >&2
    exit 2
    ;;
esac

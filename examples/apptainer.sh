#!/bin/sh
# Classify a study in the Apptainer image.     Usage: apptainer.sh BIDS_DIR OUT_DIR [flags]
# Build the image first, in the repository's root: apptainer build ocl.sif containers/ocl.def
# For a GPU, set GPU=1, and IMAGE to one that was built with TORCH=cuda or TORCH=cuda12.
set -eu
data=$(realpath "${1:?Give BIDS_DIR}")
mkdir -p "${2:?Give OUT_DIR}"
out=$(realpath "$2")
shift 2

# --cleanenv drops the variable by which the scheduler names this job's GPUs, and others' would be taken.
if [ -n "${CUDA_VISIBLE_DEVICES+set}" ]; then
    export APPTAINERENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
fi

# Large studies wait in /tmp, so that is the job's own temporary folder.
exec apptainer run --cleanenv --no-home ${GPU:+--nv} \
    --bind "$data:/data:ro" --bind "$out:/out" --bind "${TMPDIR:-/tmp}:/tmp" \
    "${IMAGE:-ocl.sif}" classify /data /out participant --nprocs "${SLURM_CPUS_PER_TASK:-$(nproc)}" "$@"

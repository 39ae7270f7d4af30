#!/bin/sh
# Evaluate a study in the Docker image, as yourself and offline.     Usage: docker.sh BIDS_DIR OUT_DIR [flags]
# Build the image first, in the repository's root: docker build --tag ocl .
# For a GPU, set GPU=1, and IMAGE to one that was built with TORCH=cuda or TORCH=cuda12.
set -eu
data=$(realpath "${1:?Give BIDS_DIR}")
mkdir -p "${2:?Give OUT_DIR}"
out=$(realpath "$2")
shift 2

# Large studies wait in /tmp, so that must be a disk: a tmpfs would count as memory.
scratch=$(mktemp -d "$out.scratch-XXXXXX")
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

docker run --rm --user "$(id -u):$(id -g)" --network none --read-only ${GPU:+--gpus=all} \
    --volume "$data:/data:ro" --volume "$out:/out" --volume "$scratch:/tmp" \
    "${IMAGE:-ocl}" /data /out group "$@"

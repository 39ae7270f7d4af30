#!/bin/sh
# Install ocl into /opt/ocl on a clean Debian 12. The Dockerfile and the Apptainer recipe both run this.
# Usage: install.sh cpu|cuda|cuda12     TORCH_INDEX overrides where torch comes from, for a mirror.
set -eu

source=$(dirname "$(dirname "$(readlink -f "$0")")")
case "${1:-}" in
cpu) index=https://download.pytorch.org/whl/cpu ;;
cuda) index=https://pypi.org/simple ;;
cuda12) index=https://download.pytorch.org/whl/cu126 ;;
*) echo "Usage: $0 cpu|cuda|cuda12" >&2 && exit 64 ;;
esac

apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-venv
rm -rf /var/lib/apt/lists/*

# A virtual environment never sees the ~/.local of a host whose home is bound into the container.
python3 -m venv /opt/ocl
install="/opt/ocl/bin/pip install --no-cache-dir --constraint $source/containers/constraints.txt"
$install --no-deps --index-url "${TORCH_INDEX:-$index}" torch
$install "$source"
/opt/ocl/bin/pip check

# Apptainer passes the host's variables on, and these two would bring its Python packages along.
printf '#!/bin/sh\nunset PYTHONPATH PYTHONHOME\nexec /opt/ocl/bin/ocl "$@"\n' >/usr/local/bin/ocl
chmod 755 /usr/local/bin/ocl
ocl --version

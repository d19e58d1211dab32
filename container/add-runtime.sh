#!/usr/bin/env bash
# Installs the runtime and the bundle in the platform's image. The argument is PyTorch's build.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1
torch=${1:?expected a build of PyTorch, such as cu130}
checkout=$(cd "$(dirname "$0")/.." && pwd)

apt-get update --quiet
apt-get install --yes --quiet --no-install-recommends python3-venv
rm -rf /var/lib/apt/lists/*

# Ubuntu 22.04's Python is too old for Keras. Each release of uv knows its Pythons' checksums.
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    python3 -m venv /tmp/uv
    /tmp/uv/bin/pip install --quiet --require-hashes -r "$checkout/container/uv.txt"
    /tmp/uv/bin/uv python install 3.12 --install-dir /opt/python --no-bin --no-cache
    rm -r /tmp/uv
    PYTHON=$(echo /opt/python/cpython-3.12.*/bin/python3.12)
    export PYTHON
fi

"$checkout/scripts/install" --torch "$torch"
ln -sf /opt/hpcc-dl/bin/hpcc-dl /usr/local/bin/hpcc-dl
hpcc-dl bundle install
chmod -R a+rX "$ECLCC_ECLBUNDLE_PATH"
rm -rf /root/.cache

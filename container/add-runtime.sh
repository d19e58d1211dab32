#!/usr/bin/env bash
# Installs the runtime and the bundle in the platform's image. The argument is PyTorch's build.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1
torch=${1:?expected a build of PyTorch, such as cu130}
checkout=$(cd "$(dirname "$0")/.." && pwd)

apt-get update --quiet
apt-get install --yes --quiet --no-install-recommends python3-venv
rm -rf /var/lib/apt/lists/*

"$checkout/scripts/install" --torch "$torch"
ln -sf /opt/hpcc-dl/bin/hpcc-dl /usr/local/bin/hpcc-dl
hpcc-dl bundle install
chmod -R a+rX "$ECLCC_ECLBUNDLE_PATH"
rm -rf /root/.cache

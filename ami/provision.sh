#!/usr/bin/env bash
# Turns a fresh Ubuntu 24.04 into the image. Run as root, with `all` or the names of some steps.
# The template gives the variables. Nothing here starts the platform.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
umask 022

checkout=$(cd "$(dirname "$0")/.." && pwd)
files=$checkout/ami/files
hpcc_dl=/opt/hpcc-dl/bin/hpcc-dl
steps=(packages firewall driver platform runtime bundle data_sets services seal)

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

apt_install() {
    apt-get -o DPkg::Lock::Timeout=600 install --yes --quiet --no-install-recommends "$@"
}

step_packages() {
    apt-get update --quiet
    # The platform's installer writes to /etc/sudoers, and its plugin is linked against libpython.
    apt_install ca-certificates curl nftables openssh-server python3-dev python3-venv sudo
}

step_firewall() {
    install -m 644 "$files/nftables.conf" /etc/nftables.conf
    systemctl enable nftables.service
}

step_driver() {
    local branch=${DRIVER%%-*}
    # Ubuntu signs these modules, and updates them together with the kernel.
    apt_install linux-aws "linux-modules-nvidia-$DRIVER-aws" "nvidia-headless-no-dkms-$DRIVER" \
        "nvidia-utils-$branch-server"
    if [ "$FABRIC_MANAGER" = yes ]; then
        apt_install "nvidia-fabricmanager-$branch"
        systemctl enable nvidia-fabricmanager.service
    fi
}

step_platform() {
    local folder found
    folder=$(mktemp -d)
    curl --fail --silent --show-error --location --retry 5 --output "$folder/platform.deb" "$PLATFORM_URL"
    found=$(sha256sum < "$folder/platform.deb" | cut -d ' ' -f 1)
    [ "$found" = "${PLATFORM_SHA256,,}" ] ||
        fail "$PLATFORM_URL: expected the SHA-256 $PLATFORM_SHA256, received $found."
    apt_install "$folder/platform.deb"
    rm -r "$folder"
    # Its installer lets in a key whose private half is published with the platform's source.
    rm -rf ~hpcc/.ssh ~hpcc/.ssh.md5 /opt/HPCCSystems/etc/sshkey
}

step_runtime() {
    "$checkout/scripts/install" --torch "$TORCH" --enable-python
    ln -sf "$hpcc_dl" /usr/local/bin/hpcc-dl
}

step_bundle() {
    # A bundle belongs to a user: ECL is compiled by the platform's, and gathered by whoever runs `ecl`.
    local user
    for user in hpcc ubuntu; do
        runuser --login "$user" --command "$hpcc_dl bundle install"
    done
}

step_data_sets() {
    local names
    read -r -a names <<< "$DATA_SETS"
    "$hpcc_dl" datasets get "${names[@]}" --to /usr/local/share/hpcc-dl/datasets
    echo "DATA_SETS=\"$DATA_SETS\"" > /etc/default/hpcc-dl
}

step_services() {
    install "$files/new-key.sh" /usr/local/bin/hpcc-dl-new-key
    install -m 644 "$files"/*.service /etc/systemd/system
    systemctl enable hpcc-dl-platform.service hpcc-dl-spray.service
}

step_seal() {
    apt-get clean
    # cloud-init makes new host keys at first boot, and lets in the instance's own key pair.
    rm -f /etc/ssh/ssh_host_* /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys
    rm -rf /root/.cache
    cloud-init clean --logs --machine-id
    if grep -r -I -l -E '^-----BEGIN .*PRIVATE KEY' /root /home /etc/ssh /etc/HPCCSystems /opt/HPCCSystems/etc; then
        fail "the files above hold private keys, which every instance would share."
    fi
}

[ "$*" != all ] || set -- "${steps[@]}"
for step in "${@:-nothing}"; do
    declare -F "step_$step" > /dev/null || fail "expected all or some of: ${steps[*]}. Received $step."
done
for step; do
    echo "== $step"
    "step_$step"
done

#!/usr/bin/env bash
# Gives the user an SSH key of this machine's own, and lets in that key alone.
set -euo pipefail
umask 077
mkdir -p ~/.ssh
cd ~/.ssh
rm -f new new.pub
ssh-keygen -q -t rsa -b 3072 -N '' -f new
cp new.pub authorized_keys
mv new.pub id_rsa.pub
# This comes last: once it is there, the service does not run again.
mv new id_rsa

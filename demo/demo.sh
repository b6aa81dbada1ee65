#!/usr/bin/env bash
# A node's life in a temporary folder, with no root and no cloud: install, bootstrap, follow an update.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
PATH=$here/../bin:$PATH
node=$(mktemp -d)
loop=
cleanup() {
  if [[ $loop ]]; then kill "$loop" && wait "$loop"; fi
  rm -rf "$node"
}
trap cleanup EXIT

say() { printf '\n== %s\n' "$1"; }
show() { printf '$ %s\n' "$*" && "$@"; }
await() {
  for _ in {1..600}; do "$@" && return; sleep 0.1; done
  echo "gave up waiting for: $*" >&2 && return 1
}
settled() {
  local status
  status=$(hpc-agent status) && [[ $status == *"following the hooks"*": current"* ]]
}
publish() { sed -e "s|@NODE@|$node|g" -e "s|@SLOTS@|$1|" "$here/metadata.yaml" >next && mv next metadata.yaml; }

umask 022
cd "$node"
cp "$here/config.yaml" .
export HPC_AGENT_CONFIG=$node/config.yaml
publish 32

say "Install the four tools, the profile and the runner"
show hpc-agent install --helpers native

say "Bootstrap from the metadata file"
show hpc-agent once --metadata metadata.yaml
show cat etc/scheduler.conf

say "Start the loop through the runner, as ParallelCluster's supervisord does"
opt/scripts/cfn-hup-runner.sh &
loop=$!
await settled

say "Change the metadata: 32 slots become 64"
publish 64
await grep -q 64 etc/scheduler.conf
await settled
show cat etc/scheduler.conf

say "See how the node stands"
show hpc-agent status

say "Stop the loop and clean up"

#!/usr/bin/env bash
# A node's life in a temporary folder, with no root and no cloud: install, bootstrap, follow an update.
# Then a node that takes a bad update back.
# Then a fleet of six: a bad rollout that stops itself, and a good one.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
PATH=$here/../bin:$PATH
node=$(mktemp -d)
loops=()
stop_loops() {
  if ((${#loops[@]})); then kill "${loops[@]}" && wait "${loops[@]}"; fi
  loops=()
}
trap 'stop_loops; rm -rf "$node"' EXIT

say() { printf '\n== %s\n' "$1"; }
show() { printf '$ %s\n' "$*" && "$@"; }
await() {
  for _ in {1..600}; do "$@" && return; sleep 0.1; done
  echo "gave up waiting for: $*" >&2 && return 1
}
settled() {
  local status
  status=$(hpc-agent status) && [[ $status == *" current"*"): following "* ]]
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
loops+=($!)
await settled

say "Change the metadata: 32 slots become 64"
publish 64
await grep -q 64 etc/scheduler.conf
await settled
show cat etc/scheduler.conf

say "See how the node stands"
show hpc-agent status

stop_loops

say "On another node, a bad update overwrites a file and adds one. The node takes it back by itself"
mkdir alone
export HPC_AGENT_CONFIG=$node/alone/config.yaml
printf '%s\n' 'metadata: metadata.json' 'interval: 1s' 'updates: {configsets: [default], settle: 1s}' \
  'paths: {etc: etc, cfn: cfn, state: lib, log: log, run: run}' >alone/config.yaml
limits() { sed -e "s|@NODE@|$node/alone|g" -e "s|@SLOTS@|$1|g" "$here/checked.json" >next && mv next alone/metadata.json; }
undone() { [[ $(hpc-agent status) == *Undone:* ]]; }
limits 32
hpc-agent run --skip install 2>alone/output &
loops+=($!)
await settled
limits none
await undone
show grep -r . alone/site
show hpc-agent history
stop_loops

say "Start a fleet of six nodes that share a folder"
export HPC_AGENT_CONFIG=$node/head.yaml
printf '%s\n' 'metadata: share/metadata.json' 'fleet: {reports: share/reports}' >head.yaml
for slots in 32 sixty-four 64; do sed "s|@SLOTS@|$slots|g" "$here/release.yaml" >"$slots.yaml"; done
show hpc-agent fleet publish --file 32.yaml
for name in node{1..6}; do
  mkdir "$name"
  cat head.yaml - >"$name.yaml" <<END
node_id: $name
interval: 1s
updates: {configsets: [default]}
paths: {etc: $name/etc, cfn: $name/cfn, state: $name/lib, log: $name/log, run: $name/run}
END
  NODE=$node/$name hpc-agent run --config "$name.yaml" --skip install 2>"$name/output" &
  loops+=($!)
done
show hpc-agent fleet wait --nodes 6 --timeout 1m

say "Roll out a bad document: one node tries it, and the rollout stops itself"
if show hpc-agent fleet publish --file sixty-four.yaml --timeout 1m || (($? != 1)); then
  echo "the bad rollout did not stop itself" >&2 && exit 1
fi
hpc-agent fleet wait --nodes 6 --timeout 1m >/dev/null 2>&1
show grep -rl --include=cfn-init-cmd.log must.be.a.number

say "Roll out a good one: one node, then half of them, then all"
show hpc-agent fleet publish --file 64.yaml --timeout 1m
show grep . node{1..6}/slots
show hpc-agent fleet history

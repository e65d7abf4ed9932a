#!/usr/bin/env bash
# Builds the guest kernel: tinyconfig with fragments/*.config merged over it.
#
#   build.sh SOURCE_TARBALL OUTPUT
#
# The result is cached under AGENTVM_CACHE by a hash of the source, the settings
# and compile.sh. KERNEL_KEEP_TREE=1 keeps the unpacked tree (2 GB), which makes
# the next change to a fragment an incremental build.
set -euo pipefail
export LC_ALL=C

here=$(dirname "$(realpath "$0")")
source=${1:?usage: build.sh SOURCE_TARBALL OUTPUT}
output=${2:?usage: build.sh SOURCE_TARBALL OUTPUT}
cache=${AGENTVM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/agentvm}/kernel

if [[ ! -f $source ]]; then
	echo "kernel: no source at $source; install linux-source-6.12, or name a Linux 6.12 tarball in KERNEL_SOURCE" >&2
	exit 1
fi

digest() { sha256sum | cut -c1-24; }
settings() { grep -hE '^(CONFIG_|# CONFIG_.* is not set$)' "$here"/fragments/*.config; }

source_hash=$(digest <"$source")
built=$cache/vmlinux-$({ echo "$source_hash"; settings | sort; cat "$here/compile.sh"; } | digest)

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

if [[ ! -f $built ]]; then
	tree=$cache/tree-$source_hash
	if [[ ! -d $tree ]]; then
		echo "kernel: unpacking $source"
		rm -rf "$tree.part"
		mkdir "$tree.part"
		tar -xf "$source" -C "$tree.part" --strip-components=1 --no-same-owner
		mv "$tree.part" "$tree"
	fi
	settings >"$tree/agentvm.config"
	(cd "$tree" && "$here/compile.sh" agentvm.config "$built.part")
	mv "$built.part" "$built"
	[[ -n ${KERNEL_KEEP_TREE:-} ]] || rm -rf "$tree"
fi
install -D -m 0644 "$built" "$output"

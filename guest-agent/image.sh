#!/usr/bin/env bash
# Packs the guest image: an initramfs with the agent as /init, and crun with the
# libraries that it links.
#
#   image.sh AGENT CRUN OUTPUT
#
# The result is cached under AGENTVM_CACHE by a hash of its contents.
set -euo pipefail
export LC_ALL=C

agent=${1:?usage: image.sh AGENT CRUN OUTPUT} crun=$2 output=${3:?usage: image.sh AGENT CRUN OUTPUT}
cache=${AGENTVM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/agentvm}/image

if [[ ! -x $crun ]]; then
	echo "guest image: crun is missing; install it, or name one in CRUN" >&2
	exit 1
fi
mapfile -t libraries < <(ldd "$crun" 2>/dev/null | grep -o '/[^ ]*')
built=$cache/guest-$(cat "$0" "$agent" "$crun" "${libraries[@]}" | sha256sum | cut -c1-24).cpio

if [[ ! -f $built ]]; then
	mkdir -p "$cache"
	work=$(mktemp -d "$cache/work.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	install -D "$agent" "$work/root/init"
	install -D "$crun" "$work/root/bin/crun"
	for library in "${libraries[@]}"; do
		install -D "$library" "$work/root$library"
	done
	chmod -R u=rwx,go=rx "$work/root"
	find "$work/root" -exec touch -d @0 {} +
	(cd "$work/root" && find . | sort | cpio --quiet -o -H newc -R 0:0 --reproducible) >"$work/image"
	mv "$work/image" "$built"
	find "$cache" -name 'guest-*.cpio' -mtime +7 -delete
fi
install -D -m 0644 "$built" "$output"

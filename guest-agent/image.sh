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
mkdir -p "$cache"
work=$(mktemp -d "$cache/work.XXXXXX")
trap 'rm -rf "$work"' EXIT

# A guest has no systemd, and that library and its own would be half of what crun loads for each
# process. In its place goes one with the same functions, which all answer "not implemented".
absent=$work/libsystemd.so.0
nm -D --undefined-only "$crun" 2>/dev/null | awk -F '[ @]+' -v map="$work/versions" '
	$4 ~ /^LIBSYSTEMD_/ { print "int " $3 "(void) { return -38; }"; names[$4] = names[$4] " " $3 ";" }
	END { print "UNUSED { };" >map; for (version in names) print version " {" names[version] " };" >map }' |
	cc -shared -nostdlib -s -Wl,--build-id=none,-soname,libsystemd.so.0,--version-script,"$work/versions" -o "$absent" -x c -
mapfile -t libraries < <(LD_LIBRARY_PATH=$work ldd "$crun" 2>/dev/null | grep -o '/[^ ]*' | grep -vxF "$absent")
built=$cache/guest-$(cat "$0" "$agent" "$crun" "${libraries[@]}" | sha256sum | cut -c1-24).cpio

if [[ ! -f $built ]]; then
	install -D "$agent" "$work/root/init"
	install -D "$crun" "$work/root/bin/crun"
	for library in "${libraries[@]}"; do
		install -D "$library" "$work/root$library"
		[[ $library != */libc.so.6 ]] || install -t "$work/root${library%/*}" "$absent"
	done
	chmod -R u=rwx,go=rx "$work/root"
	find "$work/root" -exec touch -d @0 {} +
	(cd "$work/root" && find . | sort | cpio --quiet -o -H newc -R 0:0 --reproducible) >"$work/image"
	mv "$work/image" "$built"
	find "$cache" -name 'guest-*.cpio' -mtime +7 -delete
fi
install -D -m 0644 "$built" "$output"

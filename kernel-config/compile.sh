#!/usr/bin/env bash
# Configures and compiles the kernel tree in the current directory.
#
#   compile.sh SETTINGS OUTPUT
set -euo pipefail
settings=$1 output=$2 files=0
unset MAKEFLAGS MAKELEVEL
export KBUILD_BUILD_USER=agentvm KBUILD_BUILD_HOST=agentvm KBUILD_BUILD_VERSION=1
export KBUILD_BUILD_TIMESTAMP='1970-01-01 00:00:00 UTC'

version=$(make -s kernelversion)
if [[ $version != 6.12 && $version != 6.12.* ]]; then
	echo "kernel: the source is Linux $version, and the fragments are written for 6.12" >&2
	exit 1
fi

make -s tinyconfig >/dev/null
scripts/kconfig/merge_config.sh -m .config "$settings" >/dev/null
make -s olddefconfig

# Kconfig drops a setting whose dependencies are unmet, and says nothing.
if grep '^CONFIG_' "$settings" | grep -vxFf .config >&2; then
	echo "kernel: the settings above did not take effect" >&2
	exit 1
fi

echo "kernel: compiling Linux $version on $(nproc) cores, about 1,500 files"
make -j"$(nproc)" vmlinux | while read -r step _; do
	if [[ $step == CC ]] && ((++files % 100 == 0)); then echo "kernel: $files files"; fi
done
strip -o "$output" vmlinux

# A third of the code is padding around the entry points. As zeros, it takes no memory in a restored guest.
symbols=$(nm vmlinux)
address() { awk -v name="$1" '$3 == name { print "0x" substr($1, 9) }' <<<"$symbols"; }
shift=$((0x$(objdump -h "$output" | awk '$2 == ".text" { print $6 }') - $(address _stext)))
for gap in "__static_call_text_end __entry_text_start" "__entry_text_end _etext"; do
	first=$((($(address "${gap% *}") + shift) / 4096 + 1)) end=$((($(address "${gap#* }") + shift) / 4096))
	# It is left alone unless it holds nothing but int3.
	if ((end > first)) && [[ $(dd if="$output" bs=4K skip=$first count=$((end - first)) status=none | tr -d '\314' | wc -c) == 0 ]]; then
		dd if=/dev/zero of="$output" bs=4K seek=$first count=$((end - first)) conv=notrunc status=none
	fi
done

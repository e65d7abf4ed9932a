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

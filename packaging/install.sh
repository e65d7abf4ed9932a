#!/bin/sh
# Installs, upgrades or removes agentvm under PREFIX, which is /usr/local unless given.
#
#   install.sh [--from DIRECTORY | --remove] [PREFIX]
#
# The files come from bin and share beside this script, or in DIRECTORY.
set -eu
umask 022
from=$(dirname "$0") remove=
case ${1:-} in
--from) from=${2:?--from needs a directory} && shift 2 ;;
--remove) remove=1 && shift ;;
-*) echo "usage: install.sh [--from DIRECTORY | --remove] [PREFIX]" >&2 && exit 2 ;;
esac
prefix=${1:-/usr/local}

# owned lists agentvm's files in a tree.
owned() (
	cd "$1"
	for path in bin/agentvm bin/containerd-shim-agentvm-v2 share/agentvm share/doc/agentvm \
		share/man/man1/agentvm.1.gz share/man/man1/agentvm-*.1.gz share/bash-completion/completions/agentvm \
		share/zsh/vendor-completions/_agentvm share/fish/vendor_completions.d/agentvm.fish; do
		if [ -e "$path" ]; then find "$path" -type f; fi
	done
)

if [ "$remove" ]; then
	[ -d "$prefix" ] || exit 0
	owned "$prefix" | while read -r file; do rm "$prefix/$file"; done
	rm -rf "$prefix/share/agentvm" "$prefix/share/doc/agentvm"
	exit
fi
if [ ! -f "$from/bin/agentvm" ]; then
	echo "install.sh: there is no bin/agentvm in $from" >&2
	exit 1
fi

# Running sandboxes have the old files open, so none is written to. All are copied
# before any is renamed, so that a full disk leaves the old release whole.
files=$(owned "$from")
echo "$files" | while read -r file; do
	if [ -x "$from/$file" ]; then mode=0755; else mode=0644; fi
	install -D -m "$mode" "$from/$file" "$prefix/$file.new"
done
echo "$files" | while read -r file; do mv -f "$prefix/$file.new" "$prefix/$file"; done
owned "$prefix" | while read -r file; do [ -e "$from/$file" ] || rm "$prefix/$file"; done

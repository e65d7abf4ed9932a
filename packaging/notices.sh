#!/usr/bin/env bash
# Writes OUTPUT/share/doc/agentvm: the licence, version and source of all that is shipped.
#
#   notices.sh OUTPUT KERNEL_SOURCE CRUN
#
# A part whose licence cannot be found is marked UNKNOWN. That is good enough
# for one's own machine, and dist.sh refuses it.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C CGO_ENABLED=0
out=${1:?usage: notices.sh OUTPUT KERNEL_SOURCE CRUN} kernel_source=$2 crun=$3
doc=$out/share/doc/agentvm

# debian NAME FILE describes a part by the Debian package that has the file.
debian() {
	local package source version
	package=$(dpkg-query -S "$2" "$(realpath "$2")" "$(realpath "$2" | sed 's,^/usr,,')" 2>/dev/null | grep -v '^diversion' | sed -n '1s/: .*//p') || true
	if [[ -z $package || ! -f /usr/share/doc/${package%:*}/copyright ]]; then
		printf '%s\n  UNKNOWN: no Debian package has a licence for %s\n' "$1" "$2"
		return
	fi
	read -r source version < <(dpkg-query -W -f '${source:Package} ${source:Version}\n' "$package")
	install -D "/usr/share/doc/${package%:*}/copyright" "$doc/licenses/$source/copyright"
	printf '%s\n  Debian source package %s %s\n  licence: licenses/%s/copyright\n  source: https://snapshot.debian.org/package/%s/%s/\n' \
		"$1" "$source" "$version" "$source" "$source" "${version//:/%3A}"
}

# module NAME VERSION DIRECTORY
module() {
	local file found=
	for file in "$3"/{LICEN[CS]E,[Ll]icen[cs]e,COPYING,NOTICE,PATENTS}*; do
		if [[ -f $file ]]; then install -D -t "$doc/licenses/go/$1" "$file" && found=1; fi
	done
	if [[ $found ]]; then echo "$1 $2"; else echo "$1 $2 UNKNOWN: it has no licence file"; fi
}

rm -rf "$doc"
mkdir -p "$doc/licenses"
cp LICENSE "$doc/copyright"
cp -r kernel-config "$doc/"
for text in /usr/share/common-licenses/{GPL-2*,LGPL-2.1*}; do cp "$text" "$doc/licenses/"; done
{
	echo "agentvm is under the Apache License 2.0, which is in the file copyright."
	echo "It comes with the work of others, each under its own licence."
	printf '\n== The guest kernel, share/agentvm/vmlinux (GPL, version 2)\n\n'
	debian "$(grep -aoE 'Linux version [0-9][^ ]*' "$out/share/agentvm/vmlinux" | sed -n 1p)" "$kernel_source"
	echo "  config: tinyconfig with kernel-config/fragments; kernel-config/build.sh builds it from that source"
	printf '\n== The guest image, share/agentvm/guest.cpio\n\n'
	debian bin/crun "$crun"
	cpio --quiet -t <"$out/share/agentvm/guest.cpio" | grep '\.so' | while read -r library; do
		if [[ $library == */libsystemd.so.0 ]]; then
			printf '%s\n  a stand-in that is part of agentvm, with no code of systemd\n' "$library"
		else
			debian "$library" "/$library"
		fi
	done
	printf '\n== Go modules in the programs\n\nThe licences are in licenses/go/MODULE. `go mod download MODULE@VERSION` fetches the source.\n\n'
	module std "$(go env GOVERSION)" "$(go env GOROOT)"
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/... ./guest-agent |
		sort -u | while read -r name version dir; do module "$name" "$version" "$dir"; done
} >"$doc/NOTICE.part"
mv "$doc/NOTICE.part" "$doc/NOTICE"
find "$doc" -type f ! -name '*.sh' -exec chmod 0644 {} +

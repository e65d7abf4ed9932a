#!/usr/bin/env bash
# Packs what `make install` installs as a tarball and a .deb, in OUTPUT/dist.
#
#   dist.sh OUTPUT VERSION
set -euo pipefail
umask 022
here=$(dirname "$0") out=${1:?usage: dist.sh OUTPUT VERSION} version=${2#v}
export LC_ALL=C SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

if grep UNKNOWN "$out/share/doc/agentvm/NOTICE" >&2; then
	echo "dist: the parts above cannot be shipped without their licences" >&2
	exit 1
fi
# Before the first tag a version is only a hash, which dpkg could not order.
[[ $version =~ ^[0-9]+\. ]] || version=0.0.0+git$(date -ud "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).$version
# A release candidate comes before its release, and the commits since a tag after it.
version=$(sed -E 's/-(alpha|beta|rc)/~\1/; s/-/+/g' <<<"$version")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=agentvm-$version-linux-amd64
rm -rf "$out/dist"
mkdir "$out/dist"

"$here/install.sh" --from "$out" "$work/$name"
mkdir -p "$work/deb/DEBIAN"
cp -al "$work/$name" "$work/deb/usr"
install "$here/install.sh" "$work/$name/"
tar -C "$work" --sort=name --owner=root:0 --group=root:0 --mtime="@$SOURCE_DATE_EPOCH" -c "$name" | gzip -n >"$out/dist/$name.tar.gz"

sed "s/@VERSION@/$version/; s/@SIZE@/$(du -sk --apparent-size "$work/deb/usr" | cut -f1)/" "$here/control" >"$work/deb/DEBIAN/control"
(cd "$work/deb" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zgzip -z6 --build "$work/deb" "$out/dist/agentvm_${version}_amd64.deb" >/dev/null

(cd "$out/dist" && sha256sum agentvm* | tee SHA256SUMS)

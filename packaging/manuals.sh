#!/usr/bin/env bash
# Writes the man pages and the shells' completions into OUTPUT/share.
#
#   manuals.sh OUTPUT
set -euo pipefail
out=${1:?usage: manuals.sh OUTPUT} share=$1/share
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

rm -rf "$share/man"
mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
CGO_ENABLED=0 go run -trimpath -tags manpages ./cmd/agentvm "$share/man/man1"
gzip -9n "$share"/man/man1/*.1
"$out/bin/agentvm" completion bash >"$share/bash-completion/completions/agentvm"
"$out/bin/agentvm" completion zsh >"$share/zsh/vendor-completions/_agentvm"
"$out/bin/agentvm" completion fish >"$share/fish/vendor_completions.d/agentvm.fish"

# The image of daemonset.yaml. At the top of the checkout:
#
#   make build installer && docker build -f deploy/Dockerfile -t NAME .
FROM scratch
COPY _output/installer /agentvm/installer
COPY deploy/containerd.toml /agentvm/containerd.toml
COPY _output/bin/agentvm /agentvm/release/bin/agentvm
COPY _output/bin/containerd-shim-agentvm-v2 /agentvm/release/bin/containerd-shim-agentvm-v2
COPY _output/share/agentvm/vmlinux /agentvm/release/share/agentvm/vmlinux
COPY _output/share/agentvm/guest.cpio /agentvm/release/share/agentvm/guest.cpio
ENTRYPOINT ["/agentvm/installer"]

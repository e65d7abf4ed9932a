# `make help` lists the targets.

PREFIX ?= /usr/local
KERNEL_SOURCE ?= /usr/src/linux-source-6.12.tar.xz
CRUN ?= $(shell command -v crun)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

OUT := _output
SHARE := $(OUT)/share/agentvm
TOOLS := $(OUT)/tools/bin

# Without cgo the binaries are static, and a jailed helper can drop the
# privileges of all its threads.
GO_BUILD := CGO_ENABLED=0 go build -trimpath
LDFLAGS := -ldflags '-s -w -X github.com/agentvm/agentvm/version.Version=$(VERSION)'

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: help run test lint unit integration conformance agents fuzz bench build binaries kernel image installer
.PHONY: tools git-13 test-tools conformance-tools packages manuals dist install uninstall clean

help: ## list the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 14

run: packages build tools ## run the example in a private containerd
	@$(GO_BUILD) -o $(OUT)/example ./integration/example
	@scripts/as-root $(OUT)/example

test: packages lint unit integration ## run lint, unit tests and integration tests

lint: $(TOOLS)/golangci-lint ## run the compiler, go vet and golangci-lint
	go vet -tags integration,conformance ./...
	$(TOOLS)/golangci-lint run

unit: git-13 ## run the unit tests with the race detector
	go test -race ./...

# The tests make their own namespaces, which takes root. The arguments are those of scripts/vm-test.
ifdef TESTFLAGS
vm-test = CGO_ENABLED=0 go test -exec $(CURDIR)/scripts/as-root -count=1 -timeout 55m -v ./integration -tags $1 -run $2 $(TESTFLAGS)
else
vm-test = scripts/vm-test $1 $2 $3
endif
comma := ,

integration: build tools test-tools ## run the tests that boot VMs; TESTFLAGS='-run X' picks some
	$(call vm-test,integration,Test,8)

conformance: packages build installer tools test-tools conformance-tools ## run critest, Kubernetes, real agents, and real KVM in a nested host
	$(call vm-test,integration$(comma)conformance,Conformance,1)

agents: packages build tools test-tools ## try agentvm run with the real agents, Docker, mise and Vite
	@scripts/fetch-agents $(OUT)/tools/agents
	@scripts/as-root scripts/fetch-debian $(OUT)/tools/debian
	$(call vm-test,integration$(comma)conformance,^TestReal,1)

fuzz: ## run each fuzz target for FUZZTIME
	scripts/fuzz $(or $(FUZZTIME),20s)

bench: packages build tools test-tools ## measure speed and memory; TABLES='start exec' picks some
	@$(GO_BUILD) -o $(OUT)/bench ./integration/bench
	@scripts/as-root $(OUT)/bench $(TABLES)

build: binaries kernel image manuals ## fill _output/bin and _output/share

binaries:
	@echo "build: agentvm and its shim"
	@$(GO_BUILD) $(LDFLAGS) -o $(OUT)/bin/ ./cmd/agentvm ./cmd/containerd-shim-agentvm-v2
	@$(GO_BUILD) -buildvcs=false -ldflags '-s -w' -o $(SHARE)/ ./cmd/agentvm-inside

kernel:
	@kernel-config/build.sh '$(KERNEL_SOURCE)' $(SHARE)/vmlinux

image:
	@echo "build: the guest image"
	@$(GO_BUILD) -buildvcs=false -tags no_grpc -ldflags '-s -w' -o $(OUT)/guest-agent ./guest-agent
	@guest-agent/image.sh $(OUT)/guest-agent '$(CRUN)' $(SHARE)/guest.cpio

manuals:
	@echo "build: man pages, completions and licence notices"
	@packaging/manuals.sh $(OUT)
	@packaging/notices.sh $(OUT) '$(KERNEL_SOURCE)' '$(CRUN)'

dist: build ## pack a tarball and a .deb into _output/dist
	@packaging/dist.sh $(OUT) '$(VERSION)'

installer: ## build the program of deploy/Dockerfile
	@$(GO_BUILD) $(LDFLAGS) -o $(OUT)/installer ./deploy/installer

tools: $(TOOLS)/containerd ## build containerd, ctr, nerdctl, crictl and the CNI plugins into _output/tools/bin

$(TOOLS)/containerd: tools/go.mod tools/go.sum
	@echo "tools: the CNI plugins"
	@cd tools && $(GO_BUILD) -o ../$(TOOLS)/cni/ $$(go list tool | grep /containernetworking/)
	@echo "tools: containerd, ctr, nerdctl and crictl (a few minutes the first time)"
	@cd tools && $(GO_BUILD) -o ../$(TOOLS)/ $$(go list tool | grep -v /containernetworking/)
	@touch $@

git-13:
	@scripts/fetch-git $(OUT)/tools/git-13

test-tools: git-13 $(OUT)/tools/containerd-1.7/containerd $(OUT)/tools/containerd-2.1/containerd
	@$(GO_BUILD) -ldflags '-s -w' -o $(TOOLS)/ ./integration/probe
	@CGO_ENABLED=0 go test -c -trimpath -ldflags '-s -w' -o $(TOOLS)/fscheck ./integration/fscheck

conformance-tools: $(TOOLS)/critest
	@scripts/fetch-kubernetes $(TOOLS)
	@scripts/fetch-agents $(OUT)/tools/agents
	@scripts/fetch-host-kernel $(OUT)/tools/host-kernel

$(OUT)/tools/containerd-%/containerd: tools/containerd-%/go.mod tools/containerd-%/go.sum
	@echo "tools: containerd $*"
	@cd tools/containerd-$* && $(GO_BUILD) -tags no_btrfs,no_devmapper,no_zfs,no_aufs -o ../../$(@D)/ tool
	@touch $@

$(TOOLS)/critest: tools/go.mod tools/go.sum
	@echo "tools: critest"
	@cd tools && CGO_ENABLED=0 go test -c -trimpath -vet=off -o ../$@ sigs.k8s.io/cri-tools/cmd/critest

$(TOOLS)/golangci-lint: tools/lint/go.mod tools/lint/go.sum
	@echo "tools: golangci-lint"
	@cd tools/lint && $(GO_BUILD) -o ../../$(TOOLS)/ tool
	@touch $@

packages: ## install the Debian packages that are missing
	@KERNEL_SOURCE='$(KERNEL_SOURCE)' scripts/install-packages

# Under sudo there is no Go on PATH and no cache, so this builds only what is missing.
BUILT := $(OUT)/bin/agentvm $(OUT)/bin/containerd-shim-agentvm-v2 $(SHARE)/vmlinux $(SHARE)/guest.cpio $(SHARE)/agentvm-inside $(OUT)/share/doc/agentvm/NOTICE
$(BUILT):
	@$(MAKE) --no-print-directory build

install: $(BUILT) ## install what build made, under DESTDIR and PREFIX
	packaging/install.sh --from $(OUT) '$(DESTDIR)$(PREFIX)'

uninstall: ## undo install
	packaging/install.sh --remove '$(DESTDIR)$(PREFIX)'

clean: ## remove _output; the caches stay
	rm -rf $(OUT)

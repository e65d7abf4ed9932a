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
.PHONY: help run test lint unit integration fuzz bench build binaries kernel image tools packages install uninstall clean

help: ## list the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 14

run: packages build tools ## run the example in a private containerd
	@$(GO_BUILD) -o $(OUT)/example ./integration/example
	@scripts/as-root $(OUT)/example

test: packages lint unit integration ## run lint, unit tests and integration tests

lint: $(TOOLS)/golangci-lint ## run the compiler, go vet and golangci-lint
	go vet -tags integration ./...
	$(TOOLS)/golangci-lint run

unit: ## run the unit tests with the race detector
	go test -race ./...

integration: build tools ## run the tests that boot VMs; TESTFLAGS='-run X' picks some
	CGO_ENABLED=0 go test -tags integration -exec $(CURDIR)/scripts/as-root -count=1 -timeout 40m -v ./integration $(TESTFLAGS)

fuzz: ## run each fuzz target for FUZZTIME
	scripts/fuzz $(or $(FUZZTIME),20s)

bench: packages build tools ## measure start time and idle memory
	@$(GO_BUILD) -o $(OUT)/bench ./integration/bench
	@scripts/as-root $(OUT)/bench

build: binaries kernel image ## fill _output/bin and _output/share/agentvm

binaries:
	@echo "build: agentvm and its shim"
	@$(GO_BUILD) $(LDFLAGS) -o $(OUT)/bin/ ./cmd/...

kernel:
	@kernel-config/build.sh '$(KERNEL_SOURCE)' $(SHARE)/vmlinux

image:
	@echo "build: the guest image"
	@$(GO_BUILD) -buildvcs=false -tags no_grpc -ldflags '-s -w' -o $(OUT)/guest-agent ./guest-agent
	@guest-agent/image.sh $(OUT)/guest-agent '$(CRUN)' $(SHARE)/guest.cpio

tools: $(TOOLS)/containerd ## build containerd, ctr, nerdctl and the CNI plugins into _output/tools/bin

$(TOOLS)/containerd: tools/go.mod tools/go.sum
	@echo "tools: the CNI plugins"
	@cd tools && $(GO_BUILD) -o ../$(TOOLS)/cni/ $$(go list tool | grep /containernetworking/)
	@echo "tools: containerd, ctr and nerdctl (a few minutes the first time)"
	@cd tools && $(GO_BUILD) -o ../$(TOOLS)/ $$(go list tool | grep -v /containernetworking/)
	@touch $@

$(TOOLS)/golangci-lint: tools/lint/go.mod tools/lint/go.sum
	@echo "tools: golangci-lint"
	@cd tools/lint && $(GO_BUILD) -o ../../$(TOOLS)/ tool
	@touch $@

packages: ## install the Debian packages that are missing
	@KERNEL_SOURCE='$(KERNEL_SOURCE)' scripts/install-packages

install: build ## install under DESTDIR and PREFIX
	install -D -m 0755 -t '$(DESTDIR)$(PREFIX)/bin' $(OUT)/bin/agentvm $(OUT)/bin/containerd-shim-agentvm-v2
	install -D -m 0644 -t '$(DESTDIR)$(PREFIX)/share/agentvm' $(SHARE)/vmlinux $(SHARE)/guest.cpio

uninstall: ## undo install
	rm -f '$(DESTDIR)$(PREFIX)/bin/agentvm' '$(DESTDIR)$(PREFIX)/bin/containerd-shim-agentvm-v2'
	rm -rf '$(DESTDIR)$(PREFIX)/share/agentvm'

clean: ## remove _output; the caches stay
	rm -rf $(OUT)

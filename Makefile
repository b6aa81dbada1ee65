export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

VERSION ?= 0.1.0
LDFLAGS := -s -w -X github.com/hpc-agent/hpc-agent/internal/version.stamped=$(VERSION)
TOOLS := cfn-init cfn-hup cfn-signal cfn-get-metadata
GOLANGCI_LINT ?= $(or $(shell command -v golangci-lint),go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0)

.PHONY: build demo packages test test-release test-system bench bench-fleet soak lint clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/hpc-agent ./cmd/hpc-agent
	@for tool in $(TOOLS); do ln -sf hpc-agent bin/$$tool; done

demo: build
	demo/demo.sh

ARCHES ?= amd64 arm64
DIST ?= dist
MAINTAINER ?= hpc-agent maintainers <maintainers@hpc-agent.example>

packages: export VERSION := $(VERSION)
packages: export ARCHES := $(ARCHES)
packages: export DIST := $(DIST)
packages: export MAINTAINER := $(MAINTAINER)
packages: export LDFLAGS := $(LDFLAGS)
packages:
	packaging/build

# Many tests run the binary, whose changes go test's cache cannot see.
test:
	go test -count=1 -parallel 8 ./...

# Builds the releases from git history. The latest one's manual must still hold, and what each stored must open.
test-release:
	go test -count=1 -tags system ./test/release/

# Needs root and the programs that .ci/run installs. RUN=Regexp picks tests.
test-system:
	go test -tags system -count=1 -parallel 4 -timeout 20m -run '$(RUN)' ./test/system/

# Needs root, debootstrap, e2fsprogs and qemu-system-x86. RUN=Regexp picks tests; see docs/real-kernel.md for VM_FLAGS.
.PHONY: test-vm
test-vm:
	go test -tags vm -count=1 -parallel 1 -timeout 60m -v -run '$(RUN)' ./test/vm/ $(VM_FLAGS)

# Needs root, Open MPI and an idle machine. PEER_BIN names a folder with the Python tools, to measure beside ours.
bench: build
	go build -tags bench -o build/bench ./test/bench
	build/bench -prepare
	test/sandbox build/bench -peer '$(PEER_BIN)' $(BENCH_FLAGS)

# The part under Slurm needs root and the programs that .ci/run installs.
soak:
	go test -tags bench -count=1 -timeout 120m -v ./test/soak/
	go test -count=1 -timeout 60m -v ./test/model/ -seeds 100 -steps 60 -reach

# A simulation of 10,000 nodes on a virtual clock, and `fleet status` over as many real files.
bench-fleet:
	go test -tags bench -count=1 -timeout 30m -v -run Simulation -bench Status -benchtime 5x ./hup/ ./agent/internal/fleet/

# The linter caches file paths, so a cache shared with another checkout points at files that are gone.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/build/lint-cache
lint:
	go vet -tags system,bench,vm ./...
	$(GOLANGCI_LINT) run

clean:
	rm -rf bin build dist

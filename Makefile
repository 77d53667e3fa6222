# Run `make help` for the targets.

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
PYTHON ?= python3
export PYTHON
VERSION ?= $(shell packaging/version.sh)

TOOLS := $(CURDIR)/.tools
VENV := $(TOOLS)/python/bin
GO_BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'
GOLANGCI_LINT_VERSION := 2.12.2
NFPM_VERSION := 2.45.2
# test/release opens what this commit stores.
RELEASE := 4567a62
# What kubeadm 1.33 and 1.34 install.
ETCD := etcd-3.5.21/etcd etcd-3.6.5/etcd
# The suites run on this one, and with test-full on Debian's too.
CONTAINERD := containerd-2.4.2/containerd
# The version of Moby's Go module that is Docker 29.5.
MOBY_VERSION := 2.0.0-beta.15
# See test/rig/runtimes.py.
RUNTIME_TESTS := $(addprefix test-,containerd-1.6 docker-29 docker-29-containerd-store podman-5)

# Building, linting and generating share one build cache only with equal flags.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

# A cache shared with another checkout replays that one's findings, under its paths.
export GOLANGCI_LINT_CACHE := $(TOOLS)/golangci-lint-cache

.PHONY: $(RUNTIME_TESTS)
.PHONY: help build generate demo test test-full test-go test-suites test-cluster chaos fuzz bench lint tools share dist install clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

build: ## Build bin/saltbridge
	$(GO_BUILD) -o bin/saltbridge ./cmd/saltbridge

generate: build ## Write the Salt wrappers and reference pages from the catalogue
	bin/saltbridge generate .
	@$(MAKE) --no-print-directory build

demo: build $(TOOLS)/salt-3008/installed ## Apply a formula three times, without root or Docker
	@$(PYTHON) demo/demo.py bin/saltbridge $(TOOLS)/salt-3008/bin/salt-call

test: test-go test-suites ## Run the tests, and say what had to be skipped

test-full $(RUNTIME_TESTS): export PYTEST_ADDOPTS += --full
test-full: test $(RUNTIME_TESTS) ## Also run the tests that take too long for CI, and the other runtimes

test-docker-29 test-docker-29-containerd-store: $(TOOLS)/docker-29/dockerd
$(RUNTIME_TESTS): test-%: build tools
	RUNTIME=$* $(VENV)/pytest -q -n 2 --dist loadgroup $(or $(SUITES),test/images test/sources test/containers test/chaos)

# The race detector needs a C compiler.
RACE := $(if $(or $(shell command -v $${CC:-gcc}),$(filter true,$(CI))),-race)
WITH_RACE := CGO_ENABLED=$(if $(RACE),1,0)

test-go:
	@$(if $(RACE),,echo "skipping the race detector: install gcc")
	$(WITH_RACE) go test $(RACE) -ldflags '-s -w' ./...

test-suites: build tools
	$(WITH_RACE) $(GO_BUILD) $(RACE) -o bin/saltbridge-race ./cmd/saltbridge
	SALTBRIDGE=$(CURDIR)/bin/saltbridge-race GORACE=atexit_sleep_ms=0 \
		$(VENV)/pytest -q -n 4 --dist loadgroup --no-loadscope-reorder --durations 15 $(SUITES)

test-cluster: build tools ## Upgrade a cluster of three nodes from a Salt master
	$(VENV)/pytest test/cluster

chaos: build tools ## Kill the daemon and its callers at random
	$(VENV)/pytest test/chaos

fuzz: ## Fuzz each parser for FUZZTIME (10s)
	test/tools/fuzz.sh $(or $(FUZZTIME),10s)

BENCHES ?= $(patsubst test/bench/bench_%.py,%,$(wildcard test/bench/bench_*.py))

bench: build tools ## Measure against peers; BENCHES picks some
	@cd test && status=0; for name in $(BENCHES); do \
		echo "== $$name"; $(VENV)/python -m bench.bench_$$name || status=1; \
	done; exit $$status

lint: build $(TOOLS)/bin/golangci-lint $(TOOLS)/python/installed ## Lint, check types, and find stale generated files
	bin/saltbridge generate --check .
	go mod tidy -diff
	$(TOOLS)/bin/golangci-lint run --allow-serial-runners
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy states/_modules demo
	$(VENV)/mypy states/_states
	$(VENV)/mypy states/_runners
	$(VENV)/mypy states/_beacons
	$(VENV)/mypy states/_grains

tools: $(addprefix $(TOOLS)/,python/installed salt-3008/installed salt-3006/installed bin/nfpm release/saltbridge $(ETCD) $(CONTAINERD)) ## Fetch what the tests run into .tools
	@test "$$(id -u)" != 0 || test/tools/kubernetes.sh $(TOOLS)

$(TOOLS)/python/installed: test/tools/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(VENV)/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(TOOLS)/salt-3008/installed:
	test/tools/salt.sh 3008 $(@D)

$(TOOLS)/salt-3006/installed:
	test/tools/salt.sh 3006 $(@D) || echo "Salt 3006 does not install with this Python; its tests will be skipped"

$(TOOLS)/release/saltbridge:
	test/tools/release.sh $(RELEASE) $(@D)

$(TOOLS)/etcd-%/etcd:
	test/tools/etcd.sh $* $(@D)

$(TOOLS)/containerd-%/containerd:
	test/tools/containerd.sh $* $(@D)

$(TOOLS)/docker-29/dockerd:
	test/tools/docker.sh $(MOBY_VERSION) $(@D)

# Building it takes minutes, so a package is preferred.
$(TOOLS)/bin/golangci-lint:
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(TOOLS)/golangci-lint --channel conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION) && \
		install -D $(TOOLS)/golangci-lint/bin/golangci-lint $@; \
	else \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION); \
	fi

$(TOOLS)/bin/nfpm:
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)

DIST ?= dist

share:
	rm -rf bin/share && go run -ldflags '-s -w' ./packaging/share bin/share $(VERSION)

dist: share $(TOOLS)/bin/nfpm ## Build binaries, .deb and .rpm packages and checksums into dist/
	mkdir -p $(DIST) && rm -f $(DIST)/saltbridge[-_]* $(DIST)/SHA256SUMS
	set -e; for arch in $(ARCHES); do \
		export GOARCH=$$arch VERSION=$(VERSION) BINARY=$(DIST)/saltbridge-linux-$$arch; \
		GOOS=linux $(GO_BUILD) -o $$BINARY ./cmd/saltbridge; \
		for format in deb rpm; do $(TOOLS)/bin/nfpm package --config packaging/nfpm.yaml --packager $$format --target $(DIST); done; \
	done
	cd $(DIST) && sha256sum saltbridge[-_]* >SHA256SUMS

UNITS := formulas/saltbridge/files
SHARE = $(DESTDIR)$(PREFIX)/share

install: build share ## Install the binary, its units, man pages and completions under DESTDIR and PREFIX
	install -D -m 0755 bin/saltbridge $(DESTDIR)$(PREFIX)/bin/saltbridge
	install -D -m 0644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system $(UNITS)/saltbridge.socket $(UNITS)/saltbridge.service
	sed -i 's|=/usr/bin/saltbridge|=$(PREFIX)/bin/saltbridge|' $(DESTDIR)$(PREFIX)/lib/systemd/system/saltbridge.service
	cd bin/share && find . -type f -exec install -D -m 0644 {} $(abspath $(SHARE))/{} \;
	install -D -m 0644 -t $(SHARE)/doc/saltbridge LICENSE packaging/alerts.yml

clean: ## Remove what was built and fetched
	rm -rf bin dist .tools

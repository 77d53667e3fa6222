# Run `make help` for the targets.

TOOLS := $(CURDIR)/.tools
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X main.version=$(VERSION)

# Building, linting and generating share one build cache only with equal flags.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

.PHONY: help build generate

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

build: ## Build bin/saltbridge
	go build -ldflags '$(LDFLAGS)' -o bin/saltbridge ./cmd/saltbridge

generate: build ## Write the Salt wrappers and reference pages from the catalogue
	bin/saltbridge generate .
	@$(MAKE) --no-print-directory build

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
BUILD    = CGO_ENABLED=0 go build -trimpath -ldflags '-X github.com/metacircular/mcp/cmd/internal/program.version=$(VERSION)'

# Tools are installed beside the build and kept out of go.mod.
TOOLS        = $(CURDIR)/.cache
LINT_VERSION = v2.15.0
NATS_VERSION = v0.5.0
LINT         = $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint
NATS         = $(TOOLS)/nats-$(NATS_VERSION)/nats

.PHONY: build demo test chaos bench lint clean

build:
	$(BUILD) -o bin/ ./cmd/...

demo: build
	@$(BUILD) -o bin/ ./contrib/demo ./contrib/examples/hello
	@bin/demo bin

# TEST narrows a run, as in: make test TEST='-run Deploy ./contrib/...'
test: $(NATS)
	@PATH="$(dir $(NATS)):$$PATH" contrib/test.sh $(TOOLS) $(or $(TEST),./...)

SEED   ?= $(shell date +%s)
FAULTS ?= 100
chaos:
	contrib/test.sh $(TOOLS) -race=false -timeout 0 -v ./contrib/chaos -seed $(SEED) -faults $(FAULTS)

# BENCH narrows a run, as in: make bench BENCH=Proxy
bench:
	@contrib/test.sh $(TOOLS) -race=false -timeout 0 -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x ./contrib/bench

lint: $(LINT)
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}' ./...)); [ -z "$$unformatted" ] || { echo "needs gofmt:" $$unformatted; exit 1; }
	go vet ./...
	$(LINT) run

clean:
	rm -rf bin .cache

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(NATS):
	GOBIN=$(dir $@) go install github.com/nats-io/natscli/nats@$(NATS_VERSION)

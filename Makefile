# One setting for every step, so that they all share Go's build cache.
export CGO_ENABLED := 0

TOOLS := $(CURDIR)/.cache/bin
VM_KERNELS := 6.1 6.12
# The tests that load BPF. They also run in virtual machines.
KERNEL_TESTS := ./integration/... ./internal/engine
# One package at a time: tests that measure CPU shares should not compete.
GO_TEST := go test -p 1 -count 1 -timeout 30m -exec $(CURDIR)/scripts/as-root
C_SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.c' '*.h' '*.cc')
PYTHON_SOURCES = scripts/chart $(shell git ls-files --cached --others --exclude-standard '*.py')

.PHONY: bench build demo dist fuzz generate lint scoreboard soak test test-host test-quick test-race test-vm
.DELETE_ON_ERROR:
.NOTPARALLEL:

# -mod=mod lets the generated module follow the receiver's imports.
build: dist/components.go
	go build -C dist -mod=mod -ldflags='-s -w' -o otelcol-ebpfprof .
	go build -o dist/ebpfprof ./cmd/ebpfprof
	scripts/install-packages build
	$(MAKE) -s -C preload

# ocb writes the collector's sources. Compiling them is left to `go build`,
# which knows when there is nothing to do.
dist/components.go: builder-config.yaml go.mod $(TOOLS)/builder
	$(TOOLS)/builder --config builder-config.yaml --skip-compilation

dist: dist-amd64 dist-arm64

dist-%: dist/components.go
	scripts/install-packages dist-$*
	packaging/build $*

demo: build
	scripts/install-packages demo
	examples/demo/run

generate: $(TOOLS)/mdatagen
	scripts/install-packages generate
	go generate ./...
	scripts/generate-metadata $(TOOLS)/mdatagen
	scripts/chart

lint: $(TOOLS)/golangci-lint
	scripts/install-packages lint
	go vet -tags vm,soak ./...
	GOOS=darwin go build ./receiver/... ./cmd/...
	GOOS=windows go build ./receiver/...
	$(TOOLS)/golangci-lint run
	clang-format-19 --dry-run --Werror $(C_SOURCES)
	javac -Xlint:all -Werror -d .cache/classes examples/demo/Shop.java
	flake8 --max-line-length 140 $(PYTHON_SOURCES)
	mypy --strict --explicit-package-bases --cache-dir .cache/mypy $(PYTHON_SOURCES)

test: test-host test-race test-vm

test-quick:
	scripts/install-packages test
	slow=$$(scripts/marked-tests slow) && $(GO_TEST) -skip "$$slow" ./internal/... ./receiver/... ./integration/... ./scoreboard

test-host: build dist-$(shell go env GOARCH)
	scripts/install-packages test
	scripts/install-cuda
	$(GO_TEST) ./...

test-race:
	timed=$$(scripts/marked-tests timed) && CGO_ENABLED=1 $(GO_TEST) -race -skip "$$timed" ./receiver/... $(KERNEL_TESTS)

# Two at once: on older kernels much of the time goes to waiting for probes to detach.
test-vm: dist-arm64
	scripts/install-packages test vm
	printf '%s\n' $(VM_KERNELS) | xargs -P 2 -I {} scripts/vm-test {} $(KERNEL_TESTS)
	marked=$$(scripts/marked-tests arm64) && scripts/vm-test 6.12-arm64 $(KERNEL_TESTS) -test.run "$$marked"
	VM_FILES='dist/release/*_arm64.tar.gz' scripts/vm-test 6.12-arm64 ./packaging

# BENCH selects benchmarks, as in `make bench BENCH=Slowdown/hot`. All take hours.
BENCH ?= .
COUNT ?= 1
bench: build
	scripts/install-packages test bench
	go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -count $(COUNT) -timeout 0 -exec $(CURDIR)/scripts/as-root \
		./bench ./integration/... ./internal/cli/page

# SCOREBOARD has flags, as in `make scoreboard SCOREBOARD='-run jq -runs 3'`.
scoreboard: build
	scripts/install-packages test scoreboard
	go run -exec $(CURDIR)/scripts/as-root ./scoreboard $(SCOREBOARD)

soak: build
	scripts/install-packages test
	go test -v -tags soak -run '^$$' -bench Soak -benchtime 1x -timeout 0 -exec $(CURDIR)/scripts/as-root ./bench

fuzz:
	scripts/fuzz

$(TOOLS)/builder $(TOOLS)/mdatagen: tools/go.mod
	go build -C tools -o $@ go.opentelemetry.io/collector/cmd/$(@F)
	touch $@

$(TOOLS)/golangci-lint: tools/go.mod
	go build -C tools -o $@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	touch $@

# The scoreboard's programs. It builds those that the chosen cases need.
CACHE ?= ../../.cache/scoreboard
BIN := $(CACHE)/bin
FLAGS := -g -O2 -Wall -Werror -fno-builtin -fno-optimize-sibling-calls -pthread -D_GNU_SOURCE
SERVICE := $(BIN)/service.o
GO_BUILD := build -buildvcs=false
SCRIPTS := ../../scripts
MIMALLOC := $(CACHE)/conda/mimalloc-3.4.1

.DELETE_ON_ERROR:
.SECONDARY:

$(SERVICE): service.c service.h
	mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<

$(BIN)/%: %.c $(SERVICE)
	$(CC) $(FLAGS) -o $@ $^

$(BIN)/%: %.cc $(SERVICE)
	$(CXX) $(FLAGS) -std=c++17 -o $@ $^

$(BIN)/blocks-musl: blocks.c service.c service.h | $(SERVICE)
	musl-gcc $(FLAGS) -static -o $@ blocks.c service.c

$(BIN)/libebpfprof.so: $(wildcard ../../preload/*)
	$(MAKE) -C ../../preload LIBRARY=$(abspath $@)

$(BIN)/libaddon.so: addon.c | $(SERVICE)
	$(CC) $(FLAGS) -shared -fPIC -o $@ $< -l:libjemalloc_pic.a -lm -Wl,--exclude-libs,ALL

$(BIN)/libaddon-stripped.so: $(BIN)/libaddon.so
	strip -o $@ $<

$(BIN)/host-of-%: addon_host.c $(SERVICE) $(BIN)/lib%.so
	$(CC) $(FLAGS) -o $@ $< $(SERVICE) -L$(BIN) -l$* -Wl,-rpath,'$$ORIGIN'

$(BIN)/libheader.so: header.c | $(SERVICE)
	$(CC) $(FLAGS) -shared -fPIC -o $@ $<

$(BIN)/Service.class: Service.java $(BIN)/libheader.so
	javac -g --release 11 -Xlint:all -Werror -d $(BIN) $<

$(BIN)/rust: service.rs | $(SERVICE)
	rustc --edition 2021 -O -g -o $@ $<

$(BIN)/go: goservice/main.go
	CGO_ENABLED=0 go $(GO_BUILD) -o $@ $^

$(BIN)/go-cgo: goservice/main.go goservice/cgo.go
	CGO_ENABLED=1 CGO_CFLAGS='-g -O2 -fno-builtin -fno-optimize-sibling-calls' go $(GO_BUILD) -o $@ $^

$(BIN)/go1.%: goservice/main.go
	CGO_ENABLED=0 $(SCRIPTS)/go-release 1.$* $(GO_BUILD) -o $@ $^

$(BIN)/rust-mimalloc: service.rs | $(SERVICE)
	rustc --edition 2021 -O -g --cfg mimalloc -C link-arg=-l:libmimalloc.so.2 -o $@ $<

$(BIN)/mimalloc_api: mimalloc_api.c $(SERVICE) | $(MIMALLOC)
	$(CC) $(FLAGS) -I$(MIMALLOC)/include -o $@ $^ -L$(MIMALLOC)/lib -lmimalloc -Wl,-rpath,$(abspath $(MIMALLOC))/lib

$(BIN)/client: $(wildcard client/*.go)
	CGO_ENABLED=0 go $(GO_BUILD) -o $@ $^

# The first tag takes SQLite from the system, which saves compiling it.
$(BIN)/golibraries: $(wildcard golibraries/*)
	CGO_ENABLED=1 go build -C golibraries -buildvcs=false -tags libsqlite3,sqlite_trace -o $(abspath $@) .

# conda/jq-1.5 has that version of that package from conda-forge, and any that `with` adds.
with.python-3.11.8 := lxml=5.4.0 ujson=5.10.0
with.python-3.13.1 := flask gunicorn numpy

$(CACHE)/conda/%:
	$(SCRIPTS)/conda-package scoreboard/conda/$* $$(echo $* | sed 's/\(.*\)-/\1==/') $(with.$*) >/dev/null

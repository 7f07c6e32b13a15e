# The scoreboard's programs. It builds those that the chosen cases need.
CACHE ?= ../../.cache/scoreboard
BIN := $(CACHE)/bin
FLAGS := -g -O2 -Wall -Werror -fno-builtin -fno-optimize-sibling-calls -pthread -D_GNU_SOURCE
SERVICE := $(BIN)/service.o
GO_BUILD := build -buildvcs=false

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

$(BIN)/rust: service.rs | $(SERVICE)
	rustc --edition 2021 -O -g -o $@ $<

$(BIN)/go: goservice/main.go
	CGO_ENABLED=0 go $(GO_BUILD) -o $@ $^

$(BIN)/go-cgo: goservice/main.go goservice/cgo.go
	CGO_ENABLED=1 CGO_CFLAGS='-g -O2 -fno-builtin -fno-optimize-sibling-calls' go $(GO_BUILD) -o $@ $^

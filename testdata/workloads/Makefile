# Test programs whose answers are known in advance. Tests build the ones they
# need; `all` is what the VM gets.
OUT ?= ../../.cache/workloads
CFLAGS := -g -O2 -Wall -Werror -fno-builtin -fomit-frame-pointer -pthread -D_GNU_SOURCE
COMMON := workload.h Makefile toolchain.make

include toolchain.make

ALLOCATORS := glibc jemalloc tcmalloc mimalloc
link.jemalloc := -l:libjemalloc.so.2
link.tcmalloc := -l:libtcmalloc_minimal.so.4
link.mimalloc := -l:libmimalloc.so.2

compile.gcc-O0 := $(CC) $(CFLAGS) -O0
compile.gcc-O2 := $(CC) $(CFLAGS)
compile.clang-O0 := $(CLANG) $(CFLAGS) -O0
compile.clang-O2 := $(CLANG) $(CFLAGS) -fuse-ld=lld-19
compile.fixed := $(CC) $(CFLAGS) -no-pie -fno-pie
compile.static := $(CC) $(CFLAGS) -static
CHAINS := gcc-O0 gcc-O2 clang-O0 clang-O2 fixed static

PROGRAMS := spin processes growth mappings custom loader hot-glibc \
	$(CHAINS:%=chains-%) $(ALLOCATORS:%=heap-%) $(ALLOCATORS:%=operators-%) \
	heap-static heap-musl heap-stripped extended-jemalloc extended-prefixed \
	libplugin-a.so libplugin-b.so libpool.so chains.c \
	libebpfprof.so libpasses.so libannouncer.so libundecodable.so preloaded

# Each adds its own to PROGRAMS.
.DEFAULT_GOAL := all
include $(wildcard *.mk)

.PHONY: all
all: $(PROGRAMS:%=$(OUT)/%)

$(OUT)/%: %.c $(COMMON)
	$(CC) $(CFLAGS) -o $@ $<

# For the tests that look up a line.
$(OUT)/chains.c: chains.c
	cp $< $@

$(OUT)/chains-%: chains.c $(COMMON)
	$(compile.$*) -o $@ $<

$(OUT)/heap-%: heap.c $(COMMON)
	$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/heap-static: heap.c $(COMMON)
	$(CC) $(CFLAGS) -static -o $@ $<

$(OUT)/heap-stripped: heap.c $(COMMON)
	$(CC) $(CFLAGS) -static -s -o $@ $<

$(OUT)/heap-musl: heap.c $(COMMON)
	$(MUSL_CC) $(CFLAGS) -static -o $@ $<

$(OUT)/operators-%: operators.cc $(COMMON)
	$(CXX) $(CFLAGS) -std=c++17 -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/hot-%: hot.c Makefile
	$(CC) -g -O2 -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/service-%: service.cc $(COMMON)
	$(CXX) $(CFLAGS) -std=c++17 -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/extended-jemalloc: extended.c $(COMMON)
	$(CC) $(CFLAGS) -o $@ $< $(link.jemalloc)

# jemalloc as programs embed it: static, with je_ before each name.
PREFIXED := malloc calloc realloc free posix_memalign aligned_alloc memalign valloc \
	malloc_usable_size mallocx rallocx xallocx dallocx sdallocx
$(OUT)/extended-prefixed: extended.c $(COMMON)
	$(OBJCOPY) $(foreach f,$(PREFIXED),--redefine-sym $f=je_$f) \
		$(shell $(CC) -print-file-name=libjemalloc_pic.a) $@.a
	$(CC) $(CFLAGS) $(foreach f,$(PREFIXED),-D$f=je_$f) -o $@ $< $@.a -lm
	rm $@.a

# The same addresses, but frames of different sizes.
$(OUT)/libplugin-a.so: plugin.c $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -DWORK=work_a -DFRAME=256 -o $@ $<

$(OUT)/libplugin-b.so: plugin.c $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -DWORK=work_b -DFRAME=512 -o $@ $<

$(OUT)/libpool.so: pool.c $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $<

$(OUT)/gospin: gospin/main.go
	go build -ldflags='-s -w' -o $@ $<

$(OUT)/cgospin: cgospin/main.go cgospin/spin.c
	CGO_ENABLED=1 CC='$(CC)' go build -o $@ ./cgospin

$(OUT)/rustspin: rustspin.rs
	rustc -O -g -o $@ $<

$(OUT)/libebpfprof.so: $(wildcard ../../preload/*)
	$(MAKE) -C ../../preload CC='$(CC)' LIBRARY=$(abspath $@)

$(OUT)/libpasses.so: passes.c $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -fno-builtin -foptimize-sibling-calls -o $@ $<

$(OUT)/libannouncer.so: announcer.c ../../preload/probes.h $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $<

$(OUT)/libundecodable.so: announcer.c ../../preload/probes.h $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -DUNDECODABLE -o $@ $<

# For a C program to load, which has no C++ library of its own.
$(OUT)/libthrower.so: thrower.cc $(COMMON)
	$(CXX) $(CFLAGS) -shared -fPIC -o $@ $<

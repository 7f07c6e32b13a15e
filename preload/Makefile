# Builds the preload library. Unwind tables let exceptions and stack walks pass
# through it, and binding at load time keeps the loader out of malloc. Aligned, the
# common cases of malloc and free each fit in one block of fetched code.
LIBRARY ?= ../dist/libebpfprof.so
SOURCES := $(wildcard *.c)

$(LIBRARY): $(SOURCES) $(wildcard *.h) Makefile
	mkdir -p $(@D)
	$(CC) -std=gnu11 -g -O2 -Wall -Werror -D_GNU_SOURCE -fPIC -fno-builtin -fno-plt -fvisibility=hidden \
		-falign-functions=32 -fasynchronous-unwind-tables -pthread \
		-shared -Wl,-soname,libebpfprof.so,-z,now,-z,nodelete,-z,defs \
		-o $@ $(SOURCES) -ldl

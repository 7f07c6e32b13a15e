PROGRAMS += ledger-glibc ledger-jemalloc ledger-static ledger-tcmalloc lost-glibc lost-jemalloc lost-tcmalloc lost-static \
	moving-glibc moving-jemalloc holders-glibc holders-jemalloc holders-stripped

link.static := -static
link.stripped := -s

$(OUT)/ledger-%: ledger.c $(COMMON) scan.mk
	$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/lost-%: lost.c $(COMMON) scan.mk
	$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/moving-%: moving.c $(COMMON) scan.mk
	$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/holders-%: holders.cc $(COMMON) scan.mk
	$(CXX) $(CFLAGS) -std=c++17 -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/holders-clang: holders.cc $(COMMON) scan.mk
	$(CLANG) --driver-mode=g++ $(CFLAGS) -std=c++17 -o $@ $<

$(OUT)/holders-rust: holders.rs
	rustc --edition 2021 -O -g -o $@ $<

# Other releases of both allocators.
$(OUT)/ledger-glibc-%: ledger.c $(COMMON) scan.mk
	root=$$(../../scripts/conda-package glibc/$* sysroot_linux-64=$*)/x86_64-conda-linux-gnu/sysroot && \
		$(CC) $(CFLAGS) -nostdinc -isystem $$root/usr/include -isystem $$($(CC) -print-file-name=include) \
		--sysroot=$$root -B$$root/usr/lib64 -o $@ $< -Wl,--dynamic-linker=$$root/lib64/ld-linux-x86-64.so.2,-rpath,$$root/lib64

$(OUT)/ledger-jemalloc-%: ledger.c $(COMMON) scan.mk
	lib=$$(../../scripts/conda-package jemalloc/$* libjemalloc=$*)/lib && \
		$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $$lib/libjemalloc.so.2 -Wl,-rpath,$$lib

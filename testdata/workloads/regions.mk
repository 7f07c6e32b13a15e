PROGRAMS += $(ALLOCATORS:%=regions-%) regions-musl gomemory

$(OUT)/regions-%: regions.c pages.h $(COMMON)
	$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/regions-musl: regions.c pages.h $(COMMON)
	$(MUSL_CC) $(CFLAGS) -static -o $@ $<

$(OUT)/gomemory: gomemory/main.go
	go build -ldflags='-s -w' -o $@ $<

$(OUT)/mmap_times: pages.h

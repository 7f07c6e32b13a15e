PROGRAMS += $(ALLOCATORS:%=regions-%) regions-musl gomemory

$(OUT)/regions-%: regions.c $(COMMON)
	$(CC) $(CFLAGS) -o $@ $< -Wl,--no-as-needed $(link.$*)

$(OUT)/regions-musl: regions.c $(COMMON)
	$(MUSL_CC) $(CFLAGS) -static -o $@ $<

$(OUT)/gomemory: gomemory/main.go
	go build -ldflags='-s -w' -o $@ $<

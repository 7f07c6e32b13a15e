PROGRAMS += early-shared

$(OUT)/libearly.so: early.c $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -DLIBRARY -o $@ $<

$(OUT)/early-shared: early.c $(OUT)/libearly.so $(COMMON)
	$(CC) $(CFLAGS) -o $@ $< -L$(OUT) -Wl,--no-as-needed -learly -Wl,-rpath,'$$ORIGIN'

$(OUT)/early-static: early.c $(COMMON)
	$(CC) $(CFLAGS) -static -o $@ $<

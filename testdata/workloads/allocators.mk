PROGRAMS += addon-symbols addon-stripped stand_ins

strip.stripped := -s

$(OUT)/libaddon-%.so: addon.c $(COMMON) allocators.mk
	$(CC) $(CFLAGS) $(strip.$*) -shared -fPIC -o $@ $< -l:libjemalloc_pic.a -Wl,--exclude-libs,ALL -lm

$(OUT)/addon-symbols $(OUT)/addon-stripped: $(OUT)/addon-%: addon_host.c $(OUT)/libaddon-%.so
	$(CC) $(CFLAGS) -o $@ $< -L$(OUT) -Wl,-rpath,'$$ORIGIN' -laddon-$*

# Hidden, so that the C and C++ libraries keep their own allocator.
$(OUT)/stand_ins: stand_ins.cc $(COMMON) allocators.mk
	$(CXX) $(CFLAGS) -std=c++17 -o $@ $< -Wl,--version-script=hidden.map

# Debian's mimalloc is older than these functions.
$(OUT)/mimalloc_forms: mimalloc_forms.c $(COMMON) allocators.mk
	lib=$$(../../scripts/conda-package mimalloc mimalloc=3.4)/lib && \
		$(CC) $(CFLAGS) -o $@ $< -L$$lib -Wl,-rpath,$$lib -lmimalloc

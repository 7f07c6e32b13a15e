PROGRAMS += calls exceptions

$(OUT)/libjob.so: job.c job.map $(COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -Wl,--version-script=job.map -o $@ $<

$(OUT)/calls: calls.c $(OUT)/libjob.so $(COMMON)
	$(CC) $(CFLAGS) -fexceptions -o $@ $< -L$(OUT) -ljob -Wl,-rpath,'$$ORIGIN'

$(OUT)/exceptions: exceptions.cc $(COMMON)
	$(CXX) $(CFLAGS) -o $@ $<

$(OUT)/ranks: ranks.c $(COMMON)
	mpicc $(CFLAGS) -o $@ $<

PROGRAMS += frames.py objects.py fake_python-11 fake_python-99

$(OUT)/%.py: %.py
	cp $< $@

$(OUT)/fake_python-%: fake_python.c $(COMMON) python.mk
	$(CC) $(CFLAGS) -rdynamic -DMINOR=$* -o $@ $<

# A program of another name that has the interpreter as a library.
$(OUT)/embedder: embedder.c python.mk
	$(CC) $(CFLAGS) -o $@ $< -l:libpython3.11.so.1.0

# Only the host runs these.
$(OUT)/%.js: %.js
	cp $< $@

# A folder of classes, for Java 11 and later.
$(OUT)/%.classes: %.java
	javac -encoding UTF-8 -g --release 11 -Xlint:all -Werror -d $@ $<
	touch $@

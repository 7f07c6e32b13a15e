# Generates, compiles and archives small C files for some seconds, and prints how many.
set -eu
cd "$2"

files=0
for ((end = SECONDS + $1; SECONDS < end; files++)); do
	name=$(basename "source/part$((files % 10)).c" .c)
	echo 'int NAME(int x) { return x * x + 1; }' | sed "s/NAME/$name/" >"$name.c"
	cc -O1 -c "$name.c"
	rm -f parts.a
	ar rc parts.a "$name.o"
done
echo "$files"

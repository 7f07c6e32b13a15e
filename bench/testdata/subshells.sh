# Calls a function in a subshell for some seconds, and prints how often it did.
set -eu

list_length() {
	local list='' i
	for ((i = 0; i < 200; i++)); do list+="item$i,"; done
	echo "${#list}"
}

rounds=0
for ((end = SECONDS + $1; SECONDS < end; rounds++)); do
	length=$(list_length)
	((length > 0))
done
echo "$rounds"

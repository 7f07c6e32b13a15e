// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Has the kernel name addresses in its own code, as it does for its log. That takes
 * microseconds, where reading /proc/kallsyms takes a tenth of a second and goes stale.
 */
#include "kernel.h"

#define MAX_ADDRESSES 32
#define NAME_BYTES 256

struct naming {
	__u64 count;
	__u64 addresses[MAX_ADDRESSES];
	/* "function", "function [module]", or the address in hex if it is in no function. */
	__u8 names[MAX_ADDRESSES][NAME_BYTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct naming);
} namings SEC(".maps");

SEC("syscall")
int name_addresses(void *ctx)
{
	static const char symbol[] = "%ps";
	__u32 zero = 0;
	struct naming *n = bpf_map_lookup_elem(&namings, &zero);

	for (__u32 i = 0; n && i < MAX_ADDRESSES && i < n->count; i++) {
		char *name = (char *)n->names[i];

		if (bpf_snprintf(name, NAME_BYTES, symbol, &n->addresses[i], sizeof(__u64)) < 0)
			name[0] = 0;
	}
	return 0;
}

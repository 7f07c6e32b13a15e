/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A process's table of descriptors. */
#pragma once

#include "kernel.h"

#define TMPFS_MAGIC 0x01021994
/* How much of the table's bitmap is counted: 65,536 descriptors. */
#define MAX_BITMAP_WORDS 1024

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct super_block {
	unsigned long s_magic;
};

struct inode {
	struct super_block *i_sb;
};

struct file {
	struct inode *f_inode;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
	unsigned long *open_fds;
};

struct files_struct {
	struct fdtable *fdt;
	unsigned int next_fd;
};

struct task_struct___files {
	struct files_struct *files;
};

#pragma clang attribute pop

static __always_inline struct files_struct *files_of(struct task_struct *task)
{
	return BPF_CORE_READ((struct task_struct___files *)task, files);
}

/* Reports whether a descriptor is of shared memory: a file on tmpfs, or a memfd. */
static __always_inline bool is_on_tmpfs(struct task_struct *task, __u32 descriptor)
{
	struct files_struct *files = files_of(task);
	struct fdtable *table = BPF_CORE_READ(files, fdt);
	struct file *file = NULL;

	if (descriptor < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
	return BPF_CORE_READ(file, f_inode, i_sb, s_magic) == TMPFS_MAGIC;
}

/* Returns how many descriptors are open. Of a very large table, that is a lower bound. */
static __always_inline __u32 count_descriptors(struct task_struct *task)
{
	struct files_struct *files = files_of(task);
	struct fdtable *table = BPF_CORE_READ(files, fdt);
	unsigned long *bitmap = BPF_CORE_READ(table, open_fds);
	__u32 words = BPF_CORE_READ(table, max_fds) / 64, count = 0;

	for (__u32 i = 0; i < MAX_BITMAP_WORDS && i < words; i++) {
		__u64 word;

		bpf_probe_read_kernel(&word, sizeof(word), bitmap + i);
		count += __builtin_popcountll(word);
	}
	/* Every descriptor below this one is open. */
	__u32 first_free = BPF_CORE_READ(files, next_fd);
	return count > first_free ? count : first_free;
}

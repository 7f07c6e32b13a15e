PROGRAMS += kernel_heap

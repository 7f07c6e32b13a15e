PROGRAMS += off_cpu

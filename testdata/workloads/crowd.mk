PROGRAMS += crowd
PROGRAMS += goheap-plain

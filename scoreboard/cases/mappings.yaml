# Memory that does not come from malloc.

- name: mmap
  command: [$BIN/mappings, anonymous]
  causes: [map_scratch]

- name: shared-memory
  command: [$BIN/mappings, shared]
  causes: [map_segment]

- name: unjoined-threads
  command: [$BIN/mappings, threads]
  causes: [start_task]
  attach_after: 3s

- name: pipes
  command: [$BIN/mappings, pipes]
  advice: (?i)descriptors.*pipe

- name: tmpfs
  command: [$BIN/mappings, tmpfs]
  advice: tmpfs

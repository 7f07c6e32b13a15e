# Blocks from malloc that are never freed.

- name: steady
  command: [$BIN/blocks, steady]
  causes: [lose_buffer]

- name: steady-attached
  command: [$BIN/blocks, steady]
  causes: [lose_buffer]
  attach_after: 3s
  spins: true

- name: slow
  command: [$BIN/blocks, slow]
  causes: [lose_buffer]

- name: tiny
  command: [$BIN/blocks, tiny]
  causes: [lose_buffer]

- name: large
  command: [$BIN/blocks, large]
  causes: [lose_buffer]

- name: mixed-sizes
  command: [$BIN/blocks, mixed-sizes]
  causes: [lose_buffer]
  attach_after: 3s

- name: periodic-job
  command: [$BIN/blocks, periodic-job]
  causes: [lose_buffer]

- name: long-bursts
  command: [$BIN/blocks, long-bursts]
  causes: [lose_buffer]

- name: short-bursts
  command: [$BIN/blocks, short-bursts]
  causes: [lose_buffer]

- name: wakes-and-sleeps
  command: [$BIN/blocks, wakes-and-sleeps]
  causes: [lose_buffer]
  attach_after: 3s

- name: error-path
  command: [$BIN/blocks, error-path]
  causes: [parse_request]

- name: written
  command: [$BIN/blocks, written]
  causes: [open_session]

- name: untouched
  command: [$BIN/blocks, untouched]
  causes: [reserve_buffer]

- name: zeroed
  command: [$BIN/blocks, zeroed]
  causes: [clear_buffer]

- name: large-and-small
  command: [$BIN/blocks, large-and-small]
  causes: [lose_buffer, lose_header]

- name: spread-4096
  command: [$BIN/blocks, spread-4096]
  causes: [lose_buffer]
  once: true

- name: spread-64
  command: [$BIN/blocks, spread-64]
  causes: [lose_buffer]
  once: true
  attach_after: 3s

- name: mapping-shrinks
  command: [$BIN/blocks, mapping-shrinks]
  causes: [lose_buffer]
  attach_after: 3s

- name: beside-cache
  command: [$BIN/blocks, beside-cache]
  causes: [lose_buffer]
  innocent: [cache_store]
  attach_after: 3s

- name: cache-drains
  command: [$BIN/blocks, cache-drains]
  causes: [lose_buffer]
  innocent: [cache_store]
  attach_after: 3s

- name: workers
  command: [$BIN/blocks, workers]
  causes: [run_worker]

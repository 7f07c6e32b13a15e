# Buffers, containers and objects that only grow, in C, C++ and Rust.

- name: doubling
  command: [$BIN/buffers, doubling]
  causes: [append_doubling]
  whole: true

- name: realloc
  command: [$BIN/buffers, realloc]
  causes: [append_exactly]
  whole: true

- name: pool-chunks
  command: [$BIN/buffers, pool]
  causes: [pool_allocate]
  whole: true

- name: cxx-vector
  command: [$BIN/containers, vector]
  causes: [record_latencies]
  whole: true
  spins: true

- name: cxx-string
  command: [$BIN/containers, string]
  causes: [append_to_log]
  whole: true
  attach_after: 5s

- name: cxx-unordered-map
  command: [$BIN/containers, unordered-map]
  causes: [remember_orders]

- name: cxx-map
  command: [$BIN/containers, map]
  causes: [index_documents]
  attach_after: 3s

- name: cxx-cycle
  command: [$BIN/containers, cycle]
  causes: [connect_peers]

- name: rust-box
  command: [$BIN/rust, box]
  causes: [leak_box]

- name: rust-vec
  command: [$BIN/rust, vec]
  causes: [push_samples]
  whole: true

- name: rust-map
  command: [$BIN/rust, map]
  causes: [insert_ids]
  whole: true

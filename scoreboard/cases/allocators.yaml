# Leaks from allocators other than glibc's, and under the preload library.

- name: jemalloc-steady
  command: [$BIN/blocks, steady]
  causes: [lose_buffer]
  env: {LD_PRELOAD: libjemalloc.so.2}

- name: jemalloc-written
  command: [$BIN/blocks, written]
  causes: [open_session]
  env: {LD_PRELOAD: libjemalloc.so.2}
  attach_after: 3s
  spins: true

- name: jemalloc-vector
  command: [$BIN/containers, vector]
  causes: [record_latencies]
  whole: true
  env: {LD_PRELOAD: libjemalloc.so.2}

- name: tcmalloc-error-path
  command: [$BIN/blocks, error-path]
  causes: [parse_request]
  env: {LD_PRELOAD: libtcmalloc_minimal.so.4}

- name: tcmalloc-map
  command: [$BIN/containers, map]
  causes: [index_documents]
  env: {LD_PRELOAD: libtcmalloc_minimal.so.4}
  attach_after: 3s

- name: mimalloc-mixed-sizes
  command: [$BIN/blocks, mixed-sizes]
  causes: [lose_buffer]
  env: {LD_PRELOAD: libmimalloc.so.2}

- name: musl-steady
  command: [$BIN/blocks-musl, steady]
  causes: [lose_buffer]

- name: preload-steady
  command: [$BIN/blocks, steady]
  causes: [lose_buffer]
  env: {LD_PRELOAD: $BIN/libebpfprof.so}
  needs: [bin/libebpfprof.so]

- name: preload-doubling
  command: [$BIN/buffers, doubling]
  causes: [append_doubling]
  whole: true
  env: {LD_PRELOAD: $BIN/libebpfprof.so}
  needs: [bin/libebpfprof.so]

- name: private-jemalloc
  command: [$BIN/host-of-addon, forget]
  causes: [addon_forget]

- name: private-jemalloc-stripped
  command: [$BIN/host-of-addon-stripped, forget]
  causes: [libaddon-stripped]

- name: mimalloc-umalloc
  command: [$BIN/mimalloc_api, umalloc]
  causes: [lose_object]

- name: rust-mimalloc-box
  command: [$BIN/rust-mimalloc, box]
  causes: [leak_box]

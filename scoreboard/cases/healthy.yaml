# Written programs that do not leak.

- name: no-state
  command: [$BIN/healthy, no-state]

- name: short-saw-tooth
  command: [$BIN/healthy, short-saw-tooth]

- name: long-saw-tooth
  command: [$BIN/healthy, long-saw-tooth]
  fills: true

- name: full-fifo
  command: [$BIN/healthy, full-fifo]
  attach_after: 3s

- name: full-lru
  command: [$BIN/healthy, full-lru]
  attach_after: 3s
  spins: true

- name: full-lru-of-mixed-sizes
  command: [$BIN/healthy, full-lru-of-mixed-sizes]
  attach_after: 3s

- name: full-ttl
  command: [$BIN/healthy, full-ttl]
  attach_after: 3s

- name: short-ttl
  command: [$BIN/healthy, short-ttl]

- name: filling-fifo
  command: [$BIN/healthy, filling-fifo]
  fills: true

- name: warms-up
  command: [$BIN/healthy, warms-up]
  fills: true

- name: lru-beside-pool
  command: [$BIN/healthy, lru-beside-pool]
  attach_after: 3s

- name: pool-first-touched
  command: [$BIN/healthy, pool]

- name: high-water-mark
  command: [$BIN/healthy, high-water-mark]

- name: fragments
  command: [$BIN/healthy, fragments]
  fills: true

- name: reloads
  command: [$BIN/healthy, reloads]

- name: queue
  command: [$BIN/healthy, queue]

- name: jemalloc-full-lru
  command: [$BIN/healthy, full-lru]
  env: {LD_PRELOAD: libjemalloc.so.2}
  attach_after: 3s

- name: tcmalloc-full-ttl
  command: [$BIN/healthy, full-ttl]
  env: {LD_PRELOAD: libtcmalloc_minimal.so.4}
  attach_after: 3s

- name: mimalloc-saw-tooth
  command: [$BIN/healthy, short-saw-tooth]
  env: {LD_PRELOAD: libmimalloc.so.2}

- name: preload-lru-beside-pool
  command: [$BIN/healthy, lru-beside-pool]
  attach_after: 3s
  env: {LD_PRELOAD: $BIN/libebpfprof.so}
  needs: [bin/libebpfprof.so]

- name: cxx-full-lru
  command: [$BIN/containers, full-lru]
  attach_after: 3s

- name: rust-ring
  command: [$BIN/rust, ring]

- name: go-ring
  command: [$BIN/go, ring]
  attach_after: 6s

- name: go-garbage
  command: [$BIN/go-cgo, garbage]

- name: mimalloc-ufree
  command: [$BIN/mimalloc_api, ufree]

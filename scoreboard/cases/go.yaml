# Go's heap, its goroutines and the C heap beside them.

- name: go-slice
  command: [$BIN/go, slice]
  causes: [keepBody]
  whole: true

- name: go-map
  command: [$BIN/go, map]
  causes: [rememberSession]
  whole: true
  attach_after: 5s

- name: go-append
  command: [$BIN/go, append]
  causes: [appendSamples]
  whole: true

- name: go-goroutines
  command: [$BIN/go, goroutines]
  causes: [startWaiter|waitForReply]
  whole: true
  related: [runtime.malg]

- name: go-cgo
  command: [$BIN/go-cgo, cgo]
  causes: [leak_c]

- name: go-and-cgo
  command: [$BIN/go-cgo, both]
  causes: [keepBody, leak_c]

- name: go1.19-slice
  command: [$BIN/go1.19, slice]
  causes: [keepBody]
  whole: true

- name: go1.22-map
  command: [$BIN/go1.22, map]
  causes: [rememberSession]
  whole: true

- name: go1.24-slice
  command: [$BIN/go1.24, slice]
  causes: [keepBody]
  whole: true
  attach_after: 5s

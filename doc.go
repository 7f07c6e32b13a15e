// Package ebpfprof holds no code. It is here because mdatagen needs a package
// beside metadata.yaml. The collector component is in receiver/ebpfprofreceiver.
package ebpfprof

package goheap

// maxGather is how many pieces are asked for at once.
const maxGather = 1024

// Memory is an address space.
type Memory interface {
	// Gather fills p with equal pieces, one from each of 1 to 1,024 addresses.
	Gather(p []byte, addresses ...uint64) error
}

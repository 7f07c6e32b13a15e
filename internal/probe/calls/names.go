package calls

import (
	"fmt"
	"math"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// result says what a function's result means.
type result = bpf.UserCallsCallResult

const (
	resultNothing = bpf.UserCallsCallResultRESULT_NOTHING
	resultInt     = bpf.UserCallsCallResultRESULT_INT
	resultLong    = bpf.UserCallsCallResultRESULT_LONG
	resultPointer = bpf.UserCallsCallResultRESULT_POINTER
	resultStatus  = bpf.UserCallsCallResultRESULT_STATUS
)

// function is what a number in the kernel's table stands for.
type function struct {
	group, name string
	result      result
	// movesBytes means that a result above 0 is a number of bytes.
	movesBytes bool
}

// firstNumber follows those of the syscalls.
const firstNumber = int(bpf.SyscallsSyscallRangeSYSCALLS_UNKNOWN) + 1

// numbering gives each function a number for good. It is safe for concurrent use.
type numbering struct {
	mu        sync.Mutex
	functions []function
	numbers   map[function]uint16
}

func (n *numbering) number(f function) (uint16, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, ok := n.numbers[f]
	if ok {
		return number, nil
	}
	if firstNumber+len(n.functions) > math.MaxUint16 {
		return 0, fmt.Errorf("%d different functions have been probed, which is the limit", len(n.functions))
	}
	if n.numbers == nil {
		n.numbers = map[function]uint16{}
	}
	n.numbers[f] = uint16(firstNumber + len(n.functions))
	n.functions = append(n.functions, f)
	return n.numbers[f], nil
}

func (n *numbering) function(number uint32) function {
	if int(number) < firstNumber {
		return syscallOf(number)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.functions[int(number)-firstNumber]
}

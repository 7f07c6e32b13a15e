package cpython

const (
	// maxThreads bounds a search for a thread's state.
	maxThreads = 2048
	// maxThreadDistance is how far a thread pointer can lie above what pthread_self returns.
	maxThreadDistance = 4096
	// firstShimOwner and up are the marks of shim frames.
	firstShimOwner = 3
	// referenceTag is in the references of a frame, from 3.14 on.
	referenceTag = 3
)

// Step is one entry of a thread's chain of frames, innermost first. bpf/python.h sends the same.
// If Code is 0 it is a boundary: the frames before it belong to the native call whose frame has the address
// in Detail. If that is 0 too, the rest could not be read.
type Step struct {
	Code uint64
	// Detail of a frame has its code's stamp in the upper half, and its position in the lower.
	Detail uint64
}

// ID returns that of a frame's code.
func (s Step) ID() CodeID { return CodeID{s.Code, uint32(s.Detail >> 32)} }

// Position returns what Code.LineAt takes.
func (s Step) Position() uint32 { return uint32(s.Detail) }

// Threads returns the addresses of the states of all threads, by what pthread_self returns in each.
// A thread may have one for each interpreter. runtime is where Build.Runtime is loaded.
func (r *Reader) Threads(runtime uint64) map[uint64][]uint64 {
	states, left := map[uint64][]uint64{}, maxThreads
	for in := r.Word(runtime + r.FirstInterpreter); in != 0 && left > 0; in, left = r.Word(in+r.NextInterpreter), left-1 {
		for thread := r.Word(in + r.FirstThread); thread != 0 && left > 0; thread, left = r.Word(thread+nextThread), left-1 {
			id := r.Word(thread + r.ThreadID)
			states[id] = append(states[id], thread)
		}
	}
	return states
}

// IsThread reports whether the thread with a thread pointer has an id.
func IsThread(threadPointer, id uint64) bool { return threadPointer-id < maxThreadDistance }

// Steps reads the frames of a thread that is not running, if a state is its own.
func (r *Reader) Steps(state, threadPointer uint64, limit int) (steps []Step) {
	if !IsThread(threadPointer, r.Word(state+r.ThreadID)) {
		return nil
	}
	call, address := r.innermost(state)
	for address != 0 {
		frame, err := r.fields(address, r.FrameBytes)
		if err != nil || len(steps) >= limit {
			return append(steps, Step{})
		}
		if r.Boundary == BoundaryShim && frame[r.FrameMark] >= firstShimOwner {
			steps = append(steps, Step{Detail: address})
		} else {
			steps = append(steps, r.stepOf(frame))
		}
		if call != 0 && (r.Boundary == BoundaryEach || r.Boundary == BoundaryFlag && frame[r.FrameMark] != 0) {
			steps, call = append(steps, Step{Detail: call}), r.Word(call+r.CallPrevious)
		}
		address = frame.word(r.FramePrevious)
	}
	return steps
}

// innermost returns the record of a thread's innermost call, if its version has those, and its innermost frame.
func (r *Reader) innermost(state uint64) (call, frame uint64) {
	if r.ThreadCall != 0 {
		call = r.Word(state + r.ThreadCall)
	}
	if r.ThreadFrame == 0 {
		return call, r.Word(call + r.CallFrame)
	}
	return call, r.Word(state + r.ThreadFrame)
}

func (r *Reader) stepOf(frame fields) Step {
	code, position := frame.word(r.FrameCode)&^referenceTag, frame.half(r.FramePosition)
	if r.CodeInstructions != 0 {
		position -= uint32(code)
	}
	head, _ := r.codeFields(code)
	return Step{code, uint64(r.stampOf(head))<<32 | uint64(position)}
}

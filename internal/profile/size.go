package profile

import "unsafe"

func sliceBytes[T any](s []T) int64 {
	var element T
	return int64(cap(s)) * int64(unsafe.Sizeof(element))
}

// Bytes estimates the memory that holding on to the snapshot takes. It counts the
// frames too, though a cache or another snapshot may share them.
func (s *Snapshot) Bytes() int64 {
	size := sliceBytes(s.Processes)
	stacks, frames := map[**Frame]bool{}, map[*Frame]bool{}
	addStack := func(stack []*Frame) {
		if len(stack) == 0 || stacks[&stack[0]] {
			return
		}
		stacks[&stack[0]] = true
		size += sliceBytes(stack)
		for _, f := range stack {
			frames[f] = true
		}
	}
	for i := range s.Processes {
		p := &s.Processes[i]
		size += sliceBytes(p.Profiles) + sliceBytes(p.Metrics) + sliceBytes(p.Calls) + sliceBytes(p.Blocks) + sliceBytes(p.Events)
		for _, typed := range p.Profiles {
			size += sliceBytes(typed.Samples)
			for _, sample := range typed.Samples {
				addStack(sample.Stack)
			}
		}
	}
	for f := range frames {
		size += int64(unsafe.Sizeof(*f)) + sliceBytes(f.Lines)
		for _, line := range f.Lines {
			size += int64(len(line.Function) + len(line.SystemName))
		}
	}
	return size
}

package process

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"slices"
)

const (
	// maxProcFile bounds what is read of a command line or an environment.
	maxProcFile = 1 << 20
	// maxKeptCommandLine bounds what is remembered of a process for its children.
	maxKeptCommandLine = 4 << 10
	// maxServiceName bounds the value of OTEL_SERVICE_NAME.
	maxServiceName = 1 << 10
	// maxMapsBytes bounds what is read of a maps file, and maxMapsLine what is used
	// of a line. That holds any path that open takes, but directories nest deeper.
	maxMapsBytes = 256 << 20
	maxMapsLine  = 4096 + 128
)

var errTooLarge = errors.New("too large")

// refuse counts the process, once for each reason.
func (p *Process) refuse(reason string) {
	if !slices.Contains(p.refusals, reason) {
		// A forked child may share its parent's list.
		p.refusals = append(slices.Clip(p.refusals), reason)
		p.tracker.files.refused[reason]++
	}
}

// readBounded returns a file or, if it is cut, its first maxProcFile bytes.
func readBounded(r io.Reader) (content []byte, cut bool, err error) {
	content, err = io.ReadAll(io.LimitReader(r, maxProcFile+1))
	return content[:min(len(content), maxProcFile)], len(content) > maxProcFile, err
}

// variable finds the value after a prefix such as "HOME=". One without its closing NUL has been cut.
func variable(environment []byte, prefix string) (value []byte, found bool) {
	whole := environment[:bytes.LastIndexByte(environment, 0)+1]
	for entry := range bytes.SplitSeq(whole, []byte{0}) {
		if value, found = bytes.CutPrefix(entry, []byte(prefix)); found {
			return value, true
		}
	}
	return nil, false
}

// mapsLines yields the start of each line, which is valid until the next.
func mapsLines(r io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewReaderSize(r, maxMapsLine)
		for size, atStart := 0, true; ; {
			line, err := lines.ReadSlice('\n')
			cut := errors.Is(err, bufio.ErrBufferFull)
			size += len(line)
			if size > maxMapsBytes {
				err, cut = errTooLarge, false
			}
			if err != nil && !cut && !errors.Is(err, io.EOF) {
				yield(nil, err)
				return
			}
			if atStart && !yield(bytes.TrimSuffix(line, []byte("\n")), nil) || errors.Is(err, io.EOF) {
				return
			}
			atStart = !cut
		}
	}
}

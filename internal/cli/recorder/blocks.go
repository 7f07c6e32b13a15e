package recorder

import (
	"fmt"
	"io"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

func writeEvents(out io.Writer, events []ebpfprofreceiver.Block) {
	for i := range events {
		e, what := &events[i], "alloc"
		if e.Freed {
			what = "free "
		}
		_, _ = fmt.Fprintf(out, "%s  %s %#x  %s  %s\n", e.Time.Format("15:04:05.000000"), what, e.Address, report.Plural(int64(e.Size), "byte"), origin(e))
	}
}

func writeBlocks(out io.Writer, blocks []ebpfprofreceiver.Block, now time.Time) {
	if len(blocks) > 0 {
		_, _ = fmt.Fprintf(out, "outstanding, of those recorded: %s\n", report.Plural(int64(len(blocks)), "block"))
	}
	for i := range blocks {
		b, verdict := &blocks[i], ""
		if b.Leaked {
			verdict = "leaked  "
		}
		_, _ = fmt.Fprintf(out, "  %#x  %s  age %.3fs  %s%s\n",
			b.Address, report.Plural(int64(b.Size), "byte"), max(0, now.Sub(b.Time).Seconds()), verdict, origin(b))
	}
}

// origin names the process, the heap if it is not the usual one, and the caller.
func origin(b *ebpfprofreceiver.Block) string {
	text := b.Service
	if b.PID != 0 {
		text = fmt.Sprint("pid ", b.PID)
	}
	if b.Heap != string(profile.HeapUser) {
		text += "  " + b.Heap
	}
	if len(b.Stack) > 0 {
		text += "  " + report.Place(b.Stack[0].Function, b.Stack[0].File, int64(b.Stack[0].Line))
	}
	return report.Printable(text)
}

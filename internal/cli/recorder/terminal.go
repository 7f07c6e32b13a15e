package recorder

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
)

const save, restore, emptyRow = "\x1b7", "\x1b8", "\x1b[%d;1H\x1b[2K"

// panel is the bottom rows of a terminal: the findings, and beneath them a status line. The other rows scroll
// without it, so a command can go on writing there.
type panel struct {
	terminal *os.File
	// It has the rows from first to last, which are 0 while none is reserved.
	first, last int
}

func (p *panel) draw(status string, findings func(summary.Screen) []string) {
	if foreground, err := unix.IoctlGetUint32(int(p.terminal.Fd()), unix.TIOCGPGRP); err == nil && int(foreground) != unix.Getpgrp() {
		p.clear()
		return
	}
	screen := summary.ScreenOf(p.terminal)
	var lines []string
	if room := 2 * screen.Rows / 3; findings != nil && room > 2 {
		lines = findings(summary.Screen{Columns: screen.Columns, Rows: room - 1})
	}
	if first := screen.Rows - len(lines); first != p.first || screen.Rows != p.last {
		p.clear()
		// Down and up again makes room if the cursor is in those rows.
		_, _ = fmt.Fprintf(p.terminal, "%s"+save+"\x1b[1;%dr"+restore+"\x1b[%dA", strings.Repeat("\x1bD", len(lines)+1), first-1, len(lines)+1)
		p.first, p.last = first, screen.Rows
	}
	text := []byte(save)
	for i, line := range lines {
		text = fmt.Appendf(text, emptyRow+"%s", p.first+i, line)
	}
	_, _ = p.terminal.Write(fmt.Appendf(text, emptyRow+"\x1b[7m%.*s\x1b[m"+restore, p.last, screen.Columns-1, " "+status+" "))
}

func (p *panel) clear() {
	if p.last != 0 {
		_, _ = fmt.Fprintf(p.terminal, save+"\x1b[r\x1b[%d;1H\x1b[J"+restore, p.first)
		p.first, p.last = 0, 0
	}
}

func terminalOf(out io.Writer) (*os.File, bool) {
	terminal, ok := out.(*os.File)
	return terminal, ok && term.IsTerminal(int(terminal.Fd())) && os.Getenv("TERM") != "dumb"
}

// ShowProgress is ShowStatus, but prints a line now and then if out is no terminal.
func ShowProgress(out io.Writer, status func() string) (hide func()) {
	if _, ok := terminalOf(out); ok {
		return ShowStatus(out, status, nil)
	}
	stop := make(chan struct{})
	var printing sync.WaitGroup
	printing.Go(func() {
		for tick := time.Tick(2 * time.Second); ; {
			select {
			case <-tick:
				_, _ = fmt.Fprintln(out, "ebpfprof:", status())
			case <-stop:
				return
			}
		}
	})
	return func() {
		close(stop)
		printing.Wait()
	}
}

// ShowStatus keeps a line, and the findings above it, up to date until hide is called, if out is a terminal and
// this is its foreground job. findings may be nil.
func ShowStatus(out io.Writer, status func() string, findings func(summary.Screen) []string) (hide func()) {
	terminal, ok := terminalOf(out)
	if !ok {
		return func() {}
	}
	stop, suspend := make(chan struct{}), make(chan os.Signal, 1)
	signal.Notify(suspend, unix.SIGTSTP)
	var drawing sync.WaitGroup
	drawing.Go(func() {
		bottom := &panel{terminal: terminal}
		defer bottom.clear()
		bottom.draw(status(), findings)
		for tick := time.Tick(500 * time.Millisecond); ; {
			select {
			case <-tick:
				bottom.draw(status(), findings)
			case <-suspend:
				bottom.clear()
				_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			case <-stop:
				return
			}
		}
	})
	// Go never gives SIGTSTP its default action back, so Ctrl-Z needs an answer from then on too.
	return sync.OnceFunc(func() {
		close(stop)
		drawing.Wait()
		go func() {
			for range suspend {
				_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			}
		}()
	})
}

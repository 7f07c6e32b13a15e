package recorder

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const save, restore, bottomRow = "\x1b7", "\x1b8", "\x1b[%d;1H\x1b[2K"

// statusRow is the bottom row of a terminal. The other rows scroll without it, so a
// command can go on writing there.
type statusRow struct {
	terminal *os.File
	// row is 0 while none is reserved.
	row int
}

func (s *statusRow) draw(text string) {
	fd := int(s.terminal.Fd())
	if foreground, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil && int(foreground) != unix.Getpgrp() {
		s.clear()
		return
	}
	columns, rows, err := term.GetSize(fd)
	if err != nil || rows < 3 || columns < 2 {
		columns, rows = 80, 24
	}
	if rows != s.row {
		// Down and up again makes room if the cursor is in the bottom row.
		_, _ = fmt.Fprintf(s.terminal, "\x1bD"+save+"\x1b[1;%dr"+restore+"\x1b[A", rows-1)
		s.row = rows
	}
	_, _ = fmt.Fprintf(s.terminal, save+bottomRow+"\x1b[7m%.*s\x1b[m"+restore, rows, columns-1, " "+text+" ")
}

func (s *statusRow) clear() {
	if s.row != 0 {
		_, _ = fmt.Fprintf(s.terminal, save+"\x1b[r"+bottomRow+restore, s.row)
		s.row = 0
	}
}

func terminalOf(out io.Writer) (*os.File, bool) {
	terminal, ok := out.(*os.File)
	return terminal, ok && term.IsTerminal(int(terminal.Fd())) && os.Getenv("TERM") != "dumb"
}

// ShowProgress is ShowStatus, but prints a line now and then if out is no terminal.
func ShowProgress(out io.Writer, status func() string) (hide func()) {
	if _, ok := terminalOf(out); ok {
		return ShowStatus(out, status)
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

// ShowStatus keeps a line up to date until hide is called, if out is a terminal and
// this is its foreground job.
func ShowStatus(out io.Writer, status func() string) (hide func()) {
	terminal, ok := terminalOf(out)
	if !ok {
		return func() {}
	}
	stop, suspend := make(chan struct{}), make(chan os.Signal, 1)
	signal.Notify(suspend, unix.SIGTSTP)
	var drawing sync.WaitGroup
	drawing.Go(func() {
		row := &statusRow{terminal: terminal}
		defer row.clear()
		row.draw(status())
		for tick := time.Tick(500 * time.Millisecond); ; {
			select {
			case <-tick:
				row.draw(status())
			case <-suspend:
				row.clear()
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

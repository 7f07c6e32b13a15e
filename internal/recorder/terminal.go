package recorder

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/ebpfprof/ebpfprof/internal/report"
)

// ShowStatus keeps a line up to date in the bottom row, if out is a terminal, until hide
// is called. The other rows scroll without it, so a command can go on writing there.
func ShowStatus(out io.Writer, status func() string) (hide func()) {
	terminal, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(terminal.Fd())) || os.Getenv("TERM") == "dumb" {
		return func() {}
	}
	const save, restore, bottomRow = "\x1b7", "\x1b8", "\x1b[%d;1H\x1b[2K"
	var reserved int
	draw := func() {
		columns, rows, err := term.GetSize(int(terminal.Fd()))
		if err != nil || rows < 3 || columns < 2 {
			columns, rows = 80, 24
		}
		if rows != reserved {
			// Down and up again makes room if the cursor is in the bottom row.
			_, _ = fmt.Fprintf(terminal, "\x1bD"+save+"\x1b[1;%dr"+restore+"\x1b[A", rows-1)
			reserved = rows
		}
		_, _ = fmt.Fprintf(terminal, save+bottomRow+"\x1b[7m%.*s\x1b[m"+restore, rows, columns-1, " "+status()+" ")
	}
	stop := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(500 * time.Millisecond); ; {
			draw()
			select {
			case <-tick:
			case <-stop:
				_, _ = fmt.Fprintf(terminal, save+"\x1b[r"+bottomRow+restore, reserved)
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stop)
		drawing.Wait()
	})
}

// NewLogger writes each of the receiver's messages as one plain line.
func NewLogger(out io.Writer, level zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey: "message", LevelKey: "level", ConsoleSeparator: " ", EncodeDuration: zapcore.StringDurationEncoder,
		EncodeLevel: func(l zapcore.Level, to zapcore.PrimitiveArrayEncoder) {
			if to.AppendString("ebpfprof:"); l > zapcore.InfoLevel {
				to.AppendString("warning:")
			}
		},
	})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(printableLines{out}), level))
}

type printableLines struct{ out io.Writer }

func (p printableLines) Write(line []byte) (int, error) {
	_, _ = io.WriteString(p.out, report.Printable(strings.TrimSuffix(string(line), "\n"))+"\n")
	return len(line), nil
}

package recorder

import (
	"io"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
)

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

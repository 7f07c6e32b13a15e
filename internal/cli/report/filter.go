package report

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// Filter chooses a part of a recording. Its zero value takes all.
type Filter struct {
	PIDs     []int
	Services []string
	// An interval is taken if it ends after From, and no later than To.
	From, To Moment

	// origin is when the first interval that was read began.
	origin pcommon.Timestamp
	// passedOver has services that Services does not name.
	passedOver map[string]bool
	hasMatched bool
}

// Moment is a time, or an offset from the start of a recording. Its zero value is neither.
type Moment struct {
	text   string
	at     time.Time
	offset time.Duration
}

// Set implements pflag.Value. A time without a zone is local.
func (m *Moment) Set(text string) error {
	if offset, err := time.ParseDuration(text); err == nil && offset >= 0 {
		*m = Moment{text: text, offset: offset}
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			*m = Moment{text: text, at: at}
			return nil
		}
	}
	return fmt.Errorf("give the time since the recording began, such as 90s, or a date and time, such as %q", time.DateTime)
}

// String implements pflag.Value.
func (m *Moment) String() string { return m.text }

// Type implements pflag.Value.
func (*Moment) Type() string { return "time" }

func (m *Moment) isBefore(t, origin pcommon.Timestamp) bool {
	if m.at.IsZero() {
		return origin.AsTime().Add(m.offset).Before(t.AsTime())
	}
	return m.at.Before(t.AsTime())
}

// IsSet reports whether it may leave anything out.
func (f *Filter) IsSet() bool {
	return len(f.PIDs)+len(f.Services) > 0 || f.From.text != "" || f.To.text != ""
}

// position is where an interval lies, compared with the filter's times.
type position int

const (
	before position = iota
	within
	after
)

func (f *Filter) place(start, end pcommon.Timestamp) position {
	if f.origin == 0 {
		f.origin = start
	}
	switch {
	case f.To.text != "" && f.To.isBefore(end, f.origin):
		return after
	case f.From.text != "" && !f.From.isBefore(end, f.origin):
		return before
	}
	return within
}

func (f *Filter) takesProcess(resource pcommon.Resource) bool {
	return f.takesService(resource) && (len(f.PIDs) == 0 || slices.Contains(f.PIDs, pidOf(resource)))
}

// takesService goes by the executable's name too, which is the only one that earlier releases gave.
func (f *Filter) takesService(resource pcommon.Resource) bool {
	if len(f.Services) == 0 {
		return true
	}
	service := serviceOf(resource)
	if slices.Contains(f.Services, service) || slices.Contains(f.Services, text(resource.Attributes(), otlp.ExecutableName)) {
		f.hasMatched = true
		return true
	}
	if f.passedOver == nil {
		f.passedOver = map[string]bool{}
	}
	f.passedOver[boundedText(service)] = true
	return false
}

// NoMatch returns the error for a recording of which it has taken nothing.
func (f *Filter) NoMatch() error {
	const most = 50
	if f.hasMatched || len(f.passedOver) == 0 {
		return errors.New("nothing in the recording matches --pid, --service, --from and --to")
	}
	services := slices.Sorted(maps.Keys(f.passedOver))
	if len(services) > most {
		services = append(services[:most], fmt.Sprintf("and %d more", len(services)-most))
	}
	return fmt.Errorf("nothing in the recording matches --service; it has: %s", strings.Join(services, ", "))
}

package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"go.opentelemetry.io/collector/confmap"
)

// Duration is a time.Duration whose YAML needs a unit unless it is 0. Otherwise
// `min_age: 60` would silently mean 60 ns.
type Duration time.Duration

// UnmarshalScalar implements confmap.ScalarUnmarshaler.
func (d *Duration) UnmarshalScalar(value confmap.ScalarValue) error {
	text := scalarText(value)
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%q is not a duration with a unit, such as 500ms, 15s or 1m", text)
	}
	*d = Duration(parsed)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string { return time.Duration(d).String() }

// ByteSize is a number of bytes. In YAML it may have a unit, as in 512KiB.
type ByteSize int64

// UnmarshalScalar implements confmap.ScalarUnmarshaler.
func (s *ByteSize) UnmarshalScalar(value confmap.ScalarValue) error {
	units := map[string]int64{
		"": 1, "B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30,
	}
	text := scalarText(value)
	if parts := regexp.MustCompile(`^(\d+) ?(\w*)$`).FindStringSubmatch(text); parts != nil {
		number, err := strconv.ParseInt(parts[1], 10, 64)
		if unit, ok := units[parts[2]]; ok && err == nil && number <= math.MaxInt64/unit {
			*s = ByteSize(number * unit)
			return nil
		}
	}
	return fmt.Errorf("%q is not a size: give a whole number of bytes, or of KiB, MiB, GiB, kB, MB or GB", text)
}

// Budget is a percentage, or Unlimited.
type Budget float64

// Unlimited is the Budget that YAML spells `unlimited`.
const Unlimited Budget = math.MaxFloat64

const unlimitedText = "unlimited"

// UnmarshalScalar implements confmap.ScalarUnmarshaler.
func (b *Budget) UnmarshalScalar(value confmap.ScalarValue) error {
	text := scalarText(value)
	if text == unlimitedText {
		*b = Unlimited
		return nil
	}
	percent, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(percent) || math.IsInf(percent, 0) {
		return fmt.Errorf("%q is neither a number nor %q", text, unlimitedText)
	}
	*b = Budget(percent)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (b Budget) MarshalText() ([]byte, error) {
	if b == Unlimited {
		return []byte(unlimitedText), nil
	}
	return fmt.Append(nil, float64(b)), nil
}

func scalarText(value confmap.ScalarValue) string {
	if number, ok := value.GetRaw().(float64); ok {
		// Whole numbers that come through JSON are floats, and must not get an exponent.
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(value.GetRaw())
}

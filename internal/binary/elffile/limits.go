package elffile

import (
	"debug/elf"
	"errors"
	"fmt"
)

// ErrTooLarge reports a table that is past its limit.
var ErrTooLarge = errors.New("too large")

// CheckLimits returns an error that wraps ErrTooLarge if a table is treated as
// absent because of its size.
func (f *File) CheckLimits() error {
	var table string
	switch _, notesFit := f.noteAreas(); {
	case f.header.Shnum > maxSections:
		table = "section headers"
	case !notesFit:
		table = "notes"
	case f.dynamic().tooLarge:
		table = "dynamic entries"
	case max(f.dynamic().values[elf.DT_PLTRELSZ], f.dynamic().values[elf.DT_RELASZ])/relocationSize > maxRelocations:
		table = "relocations"
	default:
		return nil
	}
	return fmt.Errorf("the table of %s is %w", table, ErrTooLarge)
}

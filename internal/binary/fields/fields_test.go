package fields

import (
	"debug/elf"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// build returns a program, and the address of its variable.
func build(t testing.TB) (*elf.File, string, uint64) {
	source := filepath.Join(t.TempDir(), "shop.c")
	require.NoError(t, os.WriteFile(source, []byte(`
struct order { long id; struct order *next; };
struct { long count; struct { struct order *buckets[4]; } index; } shop;
int main(void) { return 0; }`), 0o644))
	path := elftest.Build(t, "cc -g OUT "+source)
	f, err := elf.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	symbols, _ := f.Symbols()
	for _, s := range symbols {
		if s.Name == "shop" {
			return f, path, s.Value
		}
	}
	panic("the variable has no symbol")
}

func TestFieldsAreFollowedFromAVariable(t *testing.T) {
	_, path, address := build(t)
	types, err := Open(t.Context(), elftest.Open(t, path))
	require.NoError(t, err)
	field, order := types.Follow(types.OfVariable(address, false), 24)
	assert.Equal(t, "index.buckets", field)
	name, size := types.Describe(order)
	assert.Equal(t, []any{"order", uint64(16)}, []any{name, size})
	field, next := types.Follow(order, 8)
	assert.Equal(t, []any{"next", order}, []any{field, next})
}

func FuzzFields(f *testing.F) {
	program, _, address := build(f)
	section := func(name string) []byte {
		data, err := program.Section(name).Data()
		require.NoError(f, err)
		return data
	}
	names, fileNames := section(".debug_str"), section(".debug_line_str")
	f.Add(section(".debug_info"), section(".debug_abbrev"))
	f.Fuzz(func(t *testing.T, info, abbreviations []byte) {
		types, err := Open(t.Context(), elftest.Craft(t,
			elftest.Part{Name: ".debug_info", Data: info}, elftest.Part{Name: ".debug_abbrev", Data: abbreviations},
			elftest.Part{Name: ".debug_str", Data: names}, elftest.Part{Name: ".debug_line_str", Data: fileNames}))
		if err != nil {
			return
		}
		for _, start := range []Type{types.OfVariable(address, false), types.OfClass("order")} {
			for offset := uint64(0); offset < 48 && start != 0; offset += 8 {
				_, pointee := types.Follow(start, offset)
				types.Describe(pointee)
			}
		}
	})
}

package cpython

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// memory begins at address 0.
type memory []byte

func (m memory) read(p []byte, address uint64) error {
	if address > uint64(len(m)) || uint64(len(p)) > uint64(len(m))-address {
		return errors.New("not mapped")
	}
	copy(p, m[address:])
	return nil
}

func (m memory) set(address uint64, words ...uint64) {
	for i, word := range words {
		binary.LittleEndian.PutUint64(m[address+8*uint64(i):], word)
	}
}

const typeOfCode, typeOfStr, typeOfBytes, aCode, itsName, itsFile, itsLines = 0x100, 0x140, 0x180, 0x200, 0x300, 0x380, 0x400

// withCode has a function größe in a.py from line 7, whose second instruction is on line 9. It is laid out for 3.11.
func withCode() memory {
	m := make(memory, 0x500)
	for address, name := range map[uint64]string{typeOfCode: "code", typeOfStr: "str", typeOfBytes: "bytes"} {
		m.set(address+typeNameAt, address+32)
		copy(m[address+32:], name)
	}
	m.set(aCode, 1, typeOfCode)
	m.set(aCode+72, 7)
	m.set(aCode+112, itsFile, itsName, itsName, itsLines)
	m.set(itsName, 1, typeOfStr, 5, 99, 1<<2|1<<5)
	copy(m[itsName+72:], "gr\xf6\xdfe")
	m.set(itsFile, 1, typeOfStr, 4, 0, 1<<2|1<<5|1<<6)
	copy(m[itsFile+48:], "a.py")
	m.set(itsLines, 1, typeOfBytes, 5)
	copy(m[itsLines+bytesAt:], "\x80\x00\xe8\x04\xf8")
	return m
}

func idOf(r *Reader) CodeID {
	head, _ := r.codeFields(aCode)
	return CodeID{aCode, r.stampOf(head)}
}

func TestACodeObjectGivesItsNameFileAndLines(t *testing.T) {
	r := NewReader(new(layoutOf(11)), withCode().read)
	c, err := r.Code(idOf(r))
	require.NoError(t, err)
	assert.Equal(t, "größe a.py", c.Name+" "+c.File)
	for position, wanted := range map[uint32]int{184: 7, 186: 9, 188: 0, 1000: 0} {
		line, isReady := c.LineAt(position)
		assert.True(t, isReady)
		assert.Equal(t, wanted, line, position)
	}
	_, isReady := c.LineAt(182)
	assert.False(t, isReady)
}

func TestACodeObjectThatHasDiedOrChangedIsRefused(t *testing.T) {
	for name, change := range map[string][2]uint64{
		"being freed": {aCode, 0}, "on a free list": {aCode, 0x7f1234567000}, "another type": {aCode + TypeAt, typeOfStr},
		"another name": {itsName + hashAt, 100}, "another line": {aCode + 72, 8}, "huge name": {itsName + sizeAt, 1 << 40},
		"another class": {aCode + 128, itsFile},
	} {
		m := withCode()
		r := NewReader(new(layoutOf(11)), m.read)
		id := idOf(r)
		m.set(change[0], change[1])
		_, err := r.Code(id)
		assert.Error(t, err, name)
	}
}

func TestAHugeLineTableCostsOnlyTheLines(t *testing.T) {
	m := withCode()
	m.set(itsLines+sizeAt, 1<<40)
	r := NewReader(new(layoutOf(11)), m.read)
	c, err := r.Code(idOf(r))
	require.NoError(t, err)
	line, isReady := c.LineAt(184)
	assert.True(t, isReady)
	assert.Zero(t, line)
	assert.NotEmpty(t, c.Name)
}

// checkDamaged takes changes of three bytes each: a word, and a small number or an address to put there.
func checkDamaged(t *testing.T, minor uint8, changes []byte) {
	m, read := withCode(), 0
	for ; len(changes) >= 3; changes = changes[3:] {
		m.set(uint64(changes[0])%160*8, uint64(changes[1])<<(changes[2]%4*changes[2]%61))
	}
	r := NewReader(new(layoutOf(oldestMinor+uint32(minor)%6)), func(p []byte, address uint64) error {
		read += len(p)
		return m.read(p, address)
	})
	r.FirstInterpreter = 8
	for address := uint64(0); address < uint64(len(m)); address += 0x100 {
		if c, err := r.Code(CodeID{Address: address}); err == nil {
			line, _ := c.LineAt(uint32(address))
			require.GreaterOrEqual(t, line, 0)
		}
		require.LessOrEqual(t, len(r.Steps(address, r.Word(address+r.ThreadID), 10)), 12)
		r.Threads(address)
		r.Type(address)
		r.ModuleName(address)
		for _, a := range r.Locals(address) {
			r.NameOf(a)
		}
		for a := range r.Attributes(address, &Type{Size: 64, address: address, flags: uint64(minor), dictOffset: 16}) {
			r.NameOf(a)
		}
	}
	require.Less(t, read, 64<<20)
}

func TestDamagedObjectsAreSurvived(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 200 {
		changes := make([]byte, 3*i)
		_, _ = random.Read(changes)
		checkDamaged(t, uint8(i), changes)
	}
}

func FuzzPythonsObjects(f *testing.F) {
	f.Add(uint8(2), []byte("\x40\x20\x01"))
	f.Fuzz(checkDamaged)
}

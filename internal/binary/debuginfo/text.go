package debuginfo

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// maxKeptBytes bounds the strings and records that one batch gathers.
	maxKeptBytes = 64 << 20
	recordBytes  = 128
	maxPath      = 4096
)

// text is a string that is read at the end of its batch, together with the
// others. nil is the empty string.
type text struct{ value string }

func (t *text) String() string {
	if t == nil {
		return ""
	}
	return t.value
}

type textKey struct {
	data    *Data
	section sectionID
	offset  uint64
}

// text returns the string that an attribute in the section home stands for.
func (r *reader) text(u *unit, home sectionID, a attribute) *text {
	key := r.keyOf(u, home, a)
	if key.data == nil {
		return nil
	}
	if r.texts[key] == nil {
		r.texts[key] = &text{}
		r.kept += recordBytes
	}
	return r.texts[key]
}

// textNow returns a string of a unit's root at once.
func (r *reader) textNow(u *unit, s slot) string {
	key := r.keyOf(u, sectionInfo, u.root.attributes[s])
	if key.data == nil {
		return ""
	}
	return string(r.reader(key.data).at(key.section, key.offset).CString())
}

// keyOf returns the zero value if the attribute is no string that can be read.
func (r *reader) keyOf(u *unit, home sectionID, a attribute) textKey {
	key := textKey{r.data, sectionStr, a.value}
	switch a.form {
	case formStrp:
	case formString:
		key.section = home
	case formLineStrp:
		key.section = sectionLineStr
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4, formGNUStrIndex:
		c := r.at(sectionStrOffsets, u.root.attributes[slotStrOffsetsBase].value+u.offsetSize*a.value)
		if key.offset = c.Uint(u.offsetSize); c.Err() != nil {
			return textKey{}
		}
	case formGNUStrpAlt, formStrpSup:
		key.data = r.data.supplement
	default:
		return textKey{}
	}
	return key
}

func (b *batch) readTexts() {
	byOffset := func(x, y textKey) int { return cmp.Compare(x.offset, y.offset) }
	for _, key := range slices.SortedFunc(maps.Keys(b.texts), byOffset) {
		if b.kept > maxKeptBytes {
			b.note(ErrTooLarge)
			return
		}
		value := string(b.reader(key.data).at(key.section, key.offset).CString())
		b.texts[key].value = value
		b.kept += len(value)
	}
}

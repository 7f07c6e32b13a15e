package debuginfo

import "github.com/ebpfprof/ebpfprof/internal/binary/cursor"

// form is how an attribute is encoded, DW_FORM_*. 0 is an absent attribute.
type form uint16

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)

// addressSize is fixed, because only 64-bit files are read.
const addressSize = 8

// attribute is a value as it is encoded. For formString, it is where the string
// starts in its section. Blocks are skipped.
type attribute struct {
	form  form
	value uint64
}

// encoding is what the sizes of forms depend on.
type encoding struct {
	version    uint16
	offsetSize uint64
}

// readLength reads the start of a unit or a line table, and returns its end.
func (e *encoding) readLength(c *cursor.Cursor) uint64 {
	length := uint64(c.U32())
	e.offsetSize = 4
	if length == 0xffffffff {
		length, e.offsetSize = c.U64(), 8
	}
	if length < 2 || length > c.Size()-c.Pos() {
		c.Fail(ErrCorrupt)
	}
	end := c.Pos() + length
	e.version = c.U16()
	if e.version < 2 || e.version > 5 {
		c.Fail(ErrCorrupt)
	}
	return end
}

func (e *encoding) read(c *cursor.Cursor, f field) attribute {
	a := attribute{form: f.form}
	if a.form == formIndirect {
		a.form = form(c.ULEB())
	}
	switch a.form {
	case formData1, formRef1, formFlag, formStrx1, formAddrx1:
		a.value = uint64(c.U8())
	case formData2, formRef2, formStrx2, formAddrx2:
		a.value = c.Uint(2)
	case formStrx3, formAddrx3:
		a.value = c.Uint(3)
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		a.value = c.Uint(4)
	case formAddr, formData8, formRef8, formRefSig8, formRefSup8:
		a.value = c.U64()
	case formStrp, formLineStrp, formSecOffset, formStrpSup, formGNURefAlt, formGNUStrpAlt:
		a.value = c.Uint(e.offsetSize)
	case formRefAddr:
		if e.version == 2 {
			a.value = c.U64()
		} else {
			a.value = c.Uint(e.offsetSize)
		}
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		a.value = c.ULEB()
	case formSdata:
		a.value = uint64(c.SLEB())
	case formImplicitConst:
		a.value = uint64(f.constant)
	case formFlagPresent:
	case formString:
		a.value = c.Pos()
		for rest := c.CString(); len(rest) == cursor.MaxString; {
			rest = c.CString()
		}
	case formData16:
		c.Skip(16)
	case formBlock1:
		c.Skip(uint64(c.U8()))
	case formBlock2:
		c.Skip(c.Uint(2))
	case formBlock4:
		c.Skip(c.Uint(4))
	case formBlock, formExprloc:
		c.Skip(c.ULEB())
	default:
		c.Fail(ErrCorrupt)
	}
	return a
}

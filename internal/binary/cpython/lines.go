package cpython

// LineAt returns the line of a frame's position, or 0 if it has none. isReady is false for a frame that is
// being set up, and for those that the interpreter makes for itself. Tracebacks leave them out.
func (c *Code) LineAt(position uint32) (line int, isReady bool) {
	offset := int(int32(position))
	switch minor := c.layout.Minor; {
	case minor == 9 && c.lines == nil:
		return 0, true
	case minor == 9:
		return c.lineIn39(offset), true
	case minor == 10:
		return c.lineIn310(2 * offset), true
	}
	if offset -= int(c.layout.CodeInstructions); offset < c.firstReady {
		return 0, false
	}
	return c.lineIn311(offset), true
}

// lineIn39 reads pairs of bytes: how far the next line begins, and how the number changes there.
func (c *Code) lineIn39(offset int) int {
	line, at := c.FirstLine, 0
	for pairs := c.lines; len(pairs) >= 2; pairs = pairs[2:] {
		if at += int(pairs[0]); at > offset {
			break
		}
		line += int(int8(pairs[1]))
	}
	return max(0, line)
}

// lineIn310 reads pairs of bytes: the length of a range, and how its line differs from the one before.
func (c *Code) lineIn310(offset int) int {
	const noLine = -128
	if offset < 0 {
		return max(0, c.FirstLine)
	}
	line, end := c.FirstLine, 0
	for pairs := c.lines; len(pairs) >= 2; pairs = pairs[2:] {
		change := int(int8(pairs[1]))
		if change != noLine {
			line += change
		}
		if end += int(pairs[0]); end > offset && change != noLine {
			return max(0, line)
		} else if end > offset {
			break
		}
	}
	return 0
}

// lineIn311 reads entries whose first byte alone has its top bit set. It has the entry's kind, and the length of its range.
func (c *Code) lineIn311(offset int) int {
	const sameLine, twoLinesOn, noColumns, long, noLine = 10, 12, 13, 14, 15
	line, end := c.FirstLine, 0
	for i, first := range c.lines {
		if first < 0x80 {
			continue
		}
		kind := int(first >> 3 & 15)
		if kind == noColumns || kind == long {
			line += signedNumber(c.lines[i+1:])
		} else if sameLine <= kind && kind <= twoLinesOn {
			line += kind - sameLine
		}
		if end += 2 * int(first&7+1); end > offset && kind != noLine {
			return max(0, line)
		} else if end > offset {
			break
		}
	}
	return 0
}

// signedNumber has six bits in each byte, the low ones first, and its sign in the lowest.
func signedNumber(b []byte) int {
	const goesOn, maxBytes = 64, 6
	number := 0
	for i, part := range b[:min(len(b), maxBytes)] {
		if number |= int(part%goesOn) << (6 * i); part&goesOn == 0 {
			break
		}
	}
	if number&1 != 0 {
		return -(number >> 1)
	}
	return number >> 1
}

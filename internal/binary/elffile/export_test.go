package elffile

// The limits, for the tests that craft files past them.
const (
	MaxSegments       = maxSegments
	MaxSections       = maxSections
	MaxNoteBytes      = maxNoteBytes
	MaxDynamicEntries = maxDynamicEntries
	MaxRelocations    = maxRelocations
	MaxSymbols        = maxSymbols
)

package profile

const (
	// SourceGoroutines is the heap source of samples whose blocks are the stacks of goroutines.
	SourceGoroutines = "goroutines"
	// GoroutinesFrame is the root frame of those samples. Their leaf is a go statement.
	GoroutinesFrame = "[goroutine stacks]"
)

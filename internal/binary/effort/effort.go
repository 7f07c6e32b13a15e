// Package effort bounds the work of lookups in a table that a target wrote.
//
// A limit on one lookup has to admit the largest real function, and a table in
// which every lookup is that dear would stall the profiler. So the average is
// bounded too.
package effort

// burst is how many lookups' worth of steps can be spent at once.
const burst = 2048

// Allowance is the steps that a table's lookups may still take.
type Allowance struct {
	perLookup, left int
	exceeded        bool
}

// New returns a full allowance for lookups of perLookup steps on average.
func New(perLookup int) Allowance { return Allowance{perLookup: perLookup, left: burst * perLookup} }

// Earn is called once for each lookup.
func (a *Allowance) Earn() { a.left = min(a.left+a.perLookup, burst*a.perLookup) }

// Spend takes steps, and reports whether there were enough.
func (a *Allowance) Spend(steps int) bool {
	if steps > a.left {
		a.left, a.exceeded = 0, true
		return false
	}
	a.left -= steps
	return true
}

// Exceed notes that the table is past some other limit.
func (a *Allowance) Exceed() { a.exceeded = true }

// Exceeded reports whether anything has ever been refused.
func (a *Allowance) Exceeded() bool { return a.exceeded }

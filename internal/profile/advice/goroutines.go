package advice

import (
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Goroutines tells of goroutines that have a leak verdict. statement is where they were
// started, or "" if the profile has to say that.
func Goroutines(count, stackBytes int64, statement string) string {
	origin := "They were started by the go statement in " + statement
	if statement == "" {
		origin = profile.HeapUser.Space(profile.Leaked).Name + " has the go statements that started them, beneath " + profile.GoroutinesFrame
	}
	return fmt.Sprintf("Goroutines pile up: %d are older than leak.min_age, and their stacks take %s. %s.", count, Bytes(float64(stackBytes)), origin)
}

package workload

import "os"

// WantsEveryGoRelease reports whether the tests are to try every release of Go in every kind of build, which takes minutes.
func WantsEveryGoRelease() bool { return os.Getenv("EBPFPROF_TEST_EVERY_GO") != "" }

// GoReleases returns those that the tests build programs with, beside the project's own. Unless
// every one is wanted, that is one for each layout of the runtime's tables.
func GoReleases() []string {
	if WantsEveryGoRelease() {
		return []string{"1.19", "1.20", "1.21", "1.22", "1.23", "1.24", "1.25", "1.27"}
	}
	return []string{"1.19", "1.22", "1.24", "1.25", "1.27"}
}

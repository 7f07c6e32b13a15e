//go:build !vm

package heap_test

import "testing"

//test:slow
func TestMimallocsFunctionsThatTellASizeAreSeen(t *testing.T) {
	checkForms(t, "mimalloc_forms", "forms", 1<<4+0b11111<<10, 0b111<<5)
}

// Gomemory keeps 16 MiB more at each checkpoint, and tells how much of its heap is in memory.
package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
)

type record struct {
	next  *record
	words [127]uint64
}

var kept *record

func main() {
	fmt.Println("ready")
	for {
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			return
		}
		for range 16 << 10 {
			kept = &record{next: kept, words: [127]uint64{1}}
		}
		debug.FreeOSMemory()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		fmt.Println(stats.HeapSys - stats.HeapReleased + stats.StackSys)
	}
}

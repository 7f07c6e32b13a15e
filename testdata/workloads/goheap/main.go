// Goheap allocates in known ways at each step, and then writes its own heap
// profile to the file that its argument names.
package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
)

var (
	leaked  [][]byte
	cache   [4096][]byte
	garbage []byte
)

// block is inlined into its callers.
func block(size int) []byte { return make([]byte, size) }

//go:noinline
func leak() {
	for range 2048 {
		leaked = append(leaked, block(4096))
	}
}

//go:noinline
func refill() {
	for i := range cache {
		cache[i] = block(2048)
	}
}

//go:noinline
func churn() {
	for i := range 40000 {
		garbage = block(64 << (i % 6))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	leaked = make([][]byte, 0, 1<<16)
	for {
		leak()
		refill()
		churn()
		runtime.GC()
		out, err := os.Create(os.Args[1])
		check(err)
		check(pprof.WriteHeapProfile(out))
		check(out.Close())
		fmt.Println("ready")
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			return
		}
	}
}

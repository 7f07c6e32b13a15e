// Goheap allocates in known ways at each step, and then writes its own heap
// profile to the file that its argument names. Each step also abandons as many
// goroutines as ABANDON says. It must compile with Go 1.19.
package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
)

var (
	leaked  [][]byte
	cache   [4096][]byte
	garbage []byte
	deepest []byte
)

// block is inlined into its callers.
func block(size int) []byte { return make([]byte, size) }

//go:noinline
func leak() {
	for i := 0; i < 2048; i++ {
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
	for i := 0; i < 40000; i++ {
		garbage = block(64 << (i % 6))
	}
}

// descend allocates beneath so many frames of its own. The block is so large that it is always sampled.
//
//go:noinline
func descend(frames int) {
	if frames == 1 {
		deepest = make([]byte, 12<<20)
		return
	}
	descend(frames - 1)
}

// abandon starts goroutines that never end.
//
//go:noinline
func abandon(count int) {
	for i := 0; i < count; i++ {
		go func() { select {} }()
	}
}

// shift is closed to end the goroutines of the pool.
var shift = make(chan struct{})

// replacePool ends 200 goroutines, and starts as many.
//
//go:noinline
func replacePool() {
	close(shift)
	shift = make(chan struct{})
	for i := 0; i < 200; i++ {
		go func(over chan struct{}) { <-over }(shift)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	abandoned, _ := strconv.Atoi(os.Getenv("ABANDON"))
	leaked = make([][]byte, 0, 1<<16)
	for {
		leak()
		refill()
		churn()
		descend(50)
		abandon(abandoned)
		replacePool()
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

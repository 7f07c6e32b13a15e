// Goservice leaks in the way that its argument names. ../../README.md has the environment and
// the output. It must build with Go 1.19.
package main

import (
	"fmt"
	"log"
	_ "net/http/pprof" // Without a reader of the heap profile, the linker turns it off.
	"os"
	"runtime/metrics"
	"time"
)

const block = 16 << 10

var (
	patterns = map[string]func(){
		"slice":      keepBody,
		"map":        rememberSession,
		"append":     appendSamples,
		"goroutines": startWaiter,
		"ring":       keepRecent,
		"garbage":    func() {},
	}
	// leaked has the bytes of each of a case's causes.
	leaked [2]int
	// work is what a busy service does in each tick.
	work = func() {
		for i := 0; i < 100; i++ {
			response = make([]byte, 400)
		}
	}

	response []byte
	bodies   [][]byte
	sessions = map[int]*[2048]byte{}
	samples  []int64
	recent   [500][]byte
	requests int
)

func filled(data []byte) []byte {
	for i := range data {
		data[i] = byte(i)
	}
	return data
}

//go:noinline
func keepBody() {
	bodies = append(bodies, filled(make([]byte, block)))
	leaked[0] += block
}

//go:noinline
func rememberSession() {
	for i := 0; i < 6; i++ {
		session := new([2048]byte)
		leaked[0] += len(filled(session[:]))
		sessions[len(sessions)] = session
	}
}

//go:noinline
func appendSamples() {
	for i := int64(0); i < 1024; i++ {
		samples = append(samples, i)
	}
	leaked[0] = 8 * len(samples)
}

//go:noinline
func keepRecent() {
	recent[requests%len(recent)] = filled(make([]byte, block))
}

//go:noinline
func startWaiter() {
	for i := 0; i < 4; i++ {
		go waitForReply(nil)
	}
	stacks := []metrics.Sample{{Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(stacks)
	leaked[0] = int(stacks[0].Value.Uint64())
}

//go:noinline
func waitForReply(reply chan struct{}) { <-reply }

func main() {
	if len(os.Args) != 2 || patterns[os.Args[1]] == nil {
		log.Fatal("usage: goservice PATTERN")
	}
	tick, busy := patterns[os.Args[1]], os.Getenv("LOAD") == "busy"
	for range time.Tick(10 * time.Millisecond) {
		tick()
		response = filled(make([]byte, 8000))
		if busy {
			work()
		}
		if requests%25 == 0 {
			fmt.Println("leaked", leaked[0], leaked[1])
		}
		requests++
	}
}

// Goshop keeps every session that it starts. It runs until it is killed.
package main

import (
	_ "net/http/pprof" // Without a reader of the heap profile, the linker turns it off.
	"time"
)

var sessions, page = map[int][]byte{}, []byte{}

func startSession(id int) {
	sessions[id] = make([]byte, 4096)
}

func main() {
	for id := 0; ; id++ {
		startSession(id)
		page = append(make([]byte, 0, 64<<10), page...)
		time.Sleep(5 * time.Millisecond)
	}
}

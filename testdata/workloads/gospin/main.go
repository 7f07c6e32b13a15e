// Gospin keeps the Go runtime busy: it allocates, switches goroutines, reads the
// clock and makes system calls, for the given duration after a checkpoint.
// It must compile with Go 1.19.
package main

import (
	"fmt"
	"os"
	"time"
)

//go:noinline
func build(depth int) map[int][]byte {
	if depth > 0 {
		return build(depth - 1)
	}
	table := map[int][]byte{}
	for i := 0; i < 200; i++ {
		table[i] = make([]byte, 100+time.Now().Nanosecond()%100)
	}
	return table
}

func checkpoint(word string) {
	fmt.Println(word)
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		os.Exit(0)
	}
}

func main() {
	duration, _ := time.ParseDuration(os.Args[1])
	checkpoint("ready")
	tables := make(chan map[int][]byte)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		go func() { tables <- build(100) }()
		<-tables
		os.Getppid()
	}
	checkpoint("done")
}

// Cgospin spends its time in C called from Go, and in Go called from that C.
// It must compile with Go 1.19.
package main

// void c_work(void);
import "C"

import (
	"fmt"
	"os"
	"time"
)

var sink int

//export goCallback
func goCallback() {
	for end := time.Now().Add(750 * time.Millisecond); time.Now().Before(end); {
		for i := 0; i < 1000000; i++ {
			sink += i
		}
	}
}

//go:noinline
func callC() { C.c_work() }

func checkpoint(word string) {
	fmt.Println(word)
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		os.Exit(0)
	}
}

func main() {
	checkpoint("ready")
	callC()
	checkpoint("done")
}

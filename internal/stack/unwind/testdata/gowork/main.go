// Command gowork keeps the Go runtime switching stacks.
package main

// static int spin(int n) { volatile int sum = 0; while (n--) sum += n; return sum; }
import "C"

import "time"

var sink []byte

func grow(depth int) int {
	if depth == 0 {
		return int(C.spin(2000))
	}
	sink = make([]byte, 512)
	return grow(depth-1) + time.Now().Nanosecond()
}

func main() {
	for done := make(chan int); ; <-done {
		go func() { done <- grow(100) }()
	}
}

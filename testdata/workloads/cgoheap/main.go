// Cgoheap leaks 1 MiB in C and 2 MiB in Go at each step. With an argument, it does so off the main thread.
package main

/*
#include <stdlib.h>
#include <string.h>

static void *volatile last;

__attribute__((noinline)) void leak_c(void)
{
	last = malloc(16 << 10);
	memset(last, 1, 16 << 10);
}
*/
import "C"

import (
	"fmt"
	"os"
	"runtime"
)

var kept = make([][]byte, 0, 1<<16)

//go:noinline
func leakGo() { kept = append(kept, make([]byte, 32<<10)) }

func init() { runtime.LockOSThread() }

func main() {
	runtime.MemProfileRate = 1
	if len(os.Args) > 1 {
		go serve()
		select {}
	}
	serve()
}

func serve() {
	for {
		runtime.GC()
		fmt.Println("ready")
		if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
			return
		}
		for range 64 {
			C.leak_c()
			leakGo()
		}
	}
}

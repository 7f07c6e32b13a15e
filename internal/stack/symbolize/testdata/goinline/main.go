// Command goinline prints a return address, as an offset from the start of outer.
package main

import (
	"os"
	"runtime"
	"strconv"
)

//go:noinline
func report() {
	pc, _, _, _ := runtime.Caller(1)
	os.Stdout.WriteString(strconv.Itoa(int(pc - runtime.FuncForPC(pc).Entry())))
}

func inlined() { report() }

//go:noinline
func outer() { inlined() }

func main() { outer() }

package main

/*
#include <stdlib.h>
#include <string.h>

__attribute__((noipa)) static void leak_c(size_t size)
{
	memset(malloc(size), 1, size);
}

__attribute__((noipa)) static void churn_c(int blocks)
{
	for (int i = 0; i < blocks; i++)
		free(malloc(32 + i % 128));
}
*/
import "C"

func init() {
	patterns["cgo"] = func() {
		C.leak_c(block / 2)
		leaked[0] += block / 2
	}
	patterns["both"] = func() {
		keepBody()
		C.leak_c(block / 2)
		leaked[1] += block / 2
	}
	goWork := work
	work = func() {
		goWork()
		C.churn_c(600)
	}
}

package main

import (
	"bufio"
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// truth is what a program really did.
type truth struct {
	counts []count
	// fullAt is when a program that fills said that it was full.
	fullAt time.Time
}

// A count has the bytes that each cause had leaked at some time.
type count struct {
	at    time.Time
	bytes []int64
}

// leakedBy returns the last count of a cause up to a time, or 0 if there is none.
func (t truth) leakedBy(cause int, at time.Time) int64 {
	for _, c := range slices.Backward(t.counts) {
		if !c.at.After(at) && cause < len(c.bytes) {
			return c.bytes[cause]
		}
	}
	return 0
}

// A truthLog collects the truth while a program runs. It is safe for concurrent use.
type truthLog struct {
	mutex sync.Mutex
	truth truth
	// firstMemory is the first figure that addMemory was given.
	firstMemory int64
}

func (l *truthLog) snapshot() truth {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.truth
}

func (l *truthLog) add(c count) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.truth.counts = append(l.truth.counts, c)
}

// addMemory counts the growth since its first call as leaked.
func (l *truthLog) addMemory(at time.Time, bytes int64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.firstMemory = cmp.Or(l.firstMemory, bytes)
	l.truth.counts = append(l.truth.counts, count{at, []int64{bytes - l.firstMemory}})
}

func (l *truthLog) setFull(at time.Time) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.truth.fullAt = at
}

// follow reads a written program's output to its end.
func (l *truthLog) follow(output io.Reader, now func() time.Time) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		switch word, numbers, _ := strings.Cut(lines.Text(), " "); word {
		case "full":
			l.setFull(now())
		case "leaked":
			c := count{at: now()}
			for number := range strings.FieldsSeq(numbers) {
				// A count of 0 fails the case, as a program that does not leak.
				bytes, _ := strconv.ParseInt(number, 10, 64)
				c.bytes = append(c.bytes, bytes)
			}
			l.add(c)
		}
	}
}

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAProgramsOutputIsItsTruth(t *testing.T) {
	var log truthLog
	second := 0
	log.follow(strings.NewReader("leaked 10 1\nhello\nfull\nleaked 30 2\n"), func() time.Time {
		second++
		return at(second)
	})
	truth := log.snapshot()
	assert.Equal(t, at(2), truth.fullAt)
	assert.Equal(t, []int64{0, 10, 30, 2}, []int64{truth.leakedBy(0, at(0)), truth.leakedBy(0, at(2)), truth.leakedBy(0, at(3)), truth.leakedBy(1, at(9))})
}

func TestRealSoftwareLeaksWhatItGrowsBy(t *testing.T) {
	var log truthLog
	log.addMemory(at(0), 500)
	log.addMemory(at(1), 800)
	assert.EqualValues(t, 300, log.snapshot().leakedBy(0, at(1)))
}

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
)

// A kind is what the client sends.
type kind struct {
	request func(n int) string
	// harmless, if it is set, is what a busy client adds, so that the leak's rate stays the same.
	harmless string
	// warmUp is how many requests are sent at once at the start, to fill a cache.
	warmUp int
	// toOutput sends to standard output, and reconnects opens a new connection every second.
	toOutput, reconnects bool
	// oneEach opens a connection for each request.
	oneEach bool
}

var kinds = map[string]kind{
	"log-lines": {toOutput: true, request: func(n int) string {
		return fmt.Sprintf(`{"level": "info", "request": %d, "text": "served from the cache"}`+"\n", n)
	}},
	"ids": {toOutput: true, harmless: `"user-1234"` + "\n", request: func(n int) string {
		return fmt.Sprintln(n)
	}},
	"http": {reconnects: true, request: func(n int) string {
		return fmt.Sprintf("GET /index.html?visit=%d HTTP/1.1\r\nHost: localhost\r\n\r\n", n)
	}},
	"http-once": {oneEach: true, request: func(int) string {
		return "GET " + os.Getenv("URL_PATH") + " HTTP/1.0\r\n\r\n"
	}},
	"redis-cache": {warmUp: 30_000, request: func(n int) string {
		if n%3 == 0 {
			return redisCommand("GET", randomKey())
		}
		return redisCommand("SET", randomKey(), randomValue())
	}},
	// Values are written into the script, where they should be its arguments.
	"redis-scripts": {harmless: redisCommand("SET", "counter", strings.Repeat("1", 100)), request: func(n int) string {
		return redisCommand("EVAL", fmt.Sprintf("return redis.call('SET', 'last', '%d %s')", n, randomValue()), "0")
	}},
	"memcached": {warmUp: 60_000, request: func(n int) string {
		if n%3 == 0 {
			return "get " + randomKey() + "\r\n"
		}
		value := randomValue()
		return fmt.Sprintf("set %s 0 0 %d\r\n%s\r\n", randomKey(), len(value), value)
	}},
}

func randomKey() string { return fmt.Sprint("key:", rand.N(1_000_000)) }

func randomValue() string { return strings.Repeat("v", 500+rand.N(1500)) }

func redisCommand(words ...string) string {
	command := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		command += fmt.Sprintf("$%d\r\n%s\r\n", len(word), word)
	}
	return command
}

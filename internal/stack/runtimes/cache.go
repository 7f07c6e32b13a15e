package runtimes

import (
	"sync"
	"time"
)

// maxAge is how long a half is the newer one at most. So what was read of processes that have ended does not pile up.
const maxAge = 2 * time.Minute

// Cache keeps what has been read of all processes of a runtime. When its newer half is full or old, the
// older one is dropped. It is safe for concurrent use.
type Cache struct {
	mu           sync.Mutex
	newer, older map[any]cached
	used, limit  int64
	begun        time.Time
}

type cached struct {
	value any
	bytes int
}

// NewCache returns one that takes about so many bytes at most.
func NewCache(limit int64) *Cache { return &Cache{limit: limit} }

// Put is told how many bytes the value takes.
func (c *Cache) Put(key, value any, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(key, cached{value, bytes})
}

func (c *Cache) put(key any, entry cached) {
	const entryBytes = 160
	if c.newer == nil || c.used > c.limit/2 || time.Since(c.begun) > maxAge {
		c.newer, c.older, c.used, c.begun = map[any]cached{}, c.newer, 0, time.Now()
	}
	c.newer[key], c.used = entry, c.used+entryBytes+int64(entry.bytes)
}

// Get returns the zero value if a key is not there.
func Get[V any, K comparable](c *Cache, key K) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.newer[key]
	if !ok {
		if entry, ok = c.older[key]; ok {
			c.put(key, entry)
		}
	}
	value, _ := entry.value.(V)
	return value
}

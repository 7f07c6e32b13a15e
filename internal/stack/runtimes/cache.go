package runtimes

import "sync"

// Cache keeps what has been read of all processes of a runtime. When its newer half is full, the
// older one is dropped. It is safe for concurrent use.
type Cache struct {
	mu           sync.Mutex
	newer, older map[any]cached
	used, limit  int64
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
	if c.newer == nil || c.used > c.limit/2 {
		c.newer, c.older, c.used = map[any]cached{}, c.newer, 0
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

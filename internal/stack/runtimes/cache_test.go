package runtimes

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheCacheKeepsWhatIsUsedAndDropsTheRest(t *testing.T) {
	const limit = 1 << 20
	for name, pass := range map[string]func(*Cache){
		"old":  func(*Cache) { time.Sleep(maxAge + time.Second) },
		"full": func(c *Cache) { c.Put("large", 0, limit/2) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := NewCache(limit)
				c.Put("used", 1, 0)
				c.Put("unused", 2, 0)
				for range 3 {
					pass(c)
					c.Put("other", 3, 0)
					assert.Equal(t, 1, Get[int](c, "used"))
				}
				assert.Zero(t, Get[int](c, "unused"))
			})
		})
	}
}

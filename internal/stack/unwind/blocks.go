package unwind

import (
	"errors"
	"io"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	blockSize          = 4 << 10
	maxBlockCacheBytes = 512 << 10
)

type blockKey struct {
	file  *elffile.File
	start int64
}

// blockCache keeps the parts of files that binary searches keep coming back to.
type blockCache struct {
	capacity int64
	blocks   *simplelru.LRU[blockKey, []byte]
}

func newBlockCache(bytes int64) *blockCache {
	count := max(bytes/blockSize, 1)
	blocks, _ := simplelru.NewLRU[blockKey, []byte](int(count), nil) // Only a count below 1 fails.
	return &blockCache{capacity: count * blockSize, blocks: blocks}
}

func (c *blockCache) bytes() int64 { return int64(c.blocks.Len()) * blockSize }

func (c *blockCache) forget(f *elffile.File) {
	for _, key := range c.blocks.Keys() {
		if key.file == f {
			c.blocks.Remove(key)
		}
	}
}

func (c *blockCache) block(key blockKey, src io.ReaderAt) ([]byte, error) {
	block, ok := c.blocks.Get(key)
	if ok {
		return block, nil
	}
	if c.bytes() < c.capacity {
		block = make([]byte, blockSize)
	} else {
		_, block, _ = c.blocks.RemoveOldest()
	}
	n, err := src.ReadAt(block[:blockSize], key.start)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	c.blocks.Add(key, block[:n])
	return block[:n], nil
}

// cachedFile reads one file through the cache.
type cachedFile struct {
	cache *blockCache
	file  *elffile.File
	// view is the way to read file.
	view *elffile.File
}

// ReadAt implements io.ReaderAt.
func (r cachedFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		block, err := r.cache.block(blockKey{r.file, at &^ (blockSize - 1)}, r.view)
		if err != nil {
			return n, err
		}
		into := int(at & (blockSize - 1))
		if into >= len(block) {
			return n, io.EOF
		}
		n += copy(p[n:], block[into:])
	}
	return n, nil
}

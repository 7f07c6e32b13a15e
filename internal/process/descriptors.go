package process

import (
	"math/rand/v2"
	"os"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// Of a process's descriptors, at most maxListed are listed, and maxLookedAt of those are looked at.
const maxListed, maxLookedAt = 1 << 14, 512

// DescriptorShares returns the share of each kind among the descriptors of the process that has
// the thread. Of many descriptors, that is an estimate. No file is touched, only its name.
func DescriptorShares(thread int) (map[string]float64, error) {
	directory := procDirectory(thread)
	return slowio.Call(directory.source(), func() (map[string]float64, error) {
		list, err := os.Open(directory.path("fd"))
		if err != nil {
			return nil, err
		}
		defer list.Close()
		names, err := list.Readdirnames(maxListed)
		rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		shares, total := map[string]float64{}, 0.0
		for _, name := range names[:min(len(names), maxLookedAt)] {
			if target, err := os.Readlink(directory.path("fd/" + name)); err == nil {
				shares[descriptorKind(target)]++
				total++
			}
		}
		for kind := range shares {
			shares[kind] /= total
		}
		return shares, err
	}, nil)
}

// descriptorKind returns one of a few fixed words, never text from the target.
func descriptorKind(target string) string {
	for _, kind := range [][2]string{
		{"socket:", "socket"}, {"pipe:", "pipe"}, {"/memfd:", "memfd"}, {"/", "file"},
		{"anon_inode:[eventfd]", "eventfd"}, {"anon_inode:[eventpoll]", "epoll"},
		{"anon_inode:[timerfd]", "timerfd"}, {"anon_inode:inotify", "inotify"},
	} {
		if strings.HasPrefix(target, kind[0]) {
			return kind[1]
		}
	}
	return "other"
}

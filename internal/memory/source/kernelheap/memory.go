package kernelheap

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// readKernelMemory returns the bytes that the kernel holds and cannot reclaim. No
// counter has that, as it includes bare pages, so it is what the others leave.
func readKernelMemory() (int64, error) {
	zones, err := os.ReadFile("/proc/zoneinfo")
	if err != nil {
		return 0, fmt.Errorf("measure the kernel's memory, without which no kernel leak is reported: %w", err)
	}
	return kernelPages(string(zones)) * int64(os.Getpagesize()), nil
}

func kernelPages(zoneinfo string) (pages int64) {
	for line := range strings.Lines(zoneinfo) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		switch key {
		case "managed":
			pages += n
		// "count:" is the free pages that a CPU keeps for itself.
		case "nr_free_pages", "count:", "nr_slab_reclaimable", "nr_zone_unevictable",
			"nr_zone_active_anon", "nr_zone_inactive_anon", "nr_zone_active_file", "nr_zone_inactive_file":
			pages -= n
		}
	}
	return pages
}

//go:build !linux

package ebpfprofreceiver

import (
	"fmt"
	"runtime"
)

func prepareEngine(*Config, Observer) (startFunc, error) {
	return nil, fmt.Errorf("the ebpfprof receiver needs Linux, and this is %s: remove it from the pipelines", runtime.GOOS)
}

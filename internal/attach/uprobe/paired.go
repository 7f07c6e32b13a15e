package uprobe

import (
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// attachSession is BPF_TRACE_UPROBE_SESSION, of Linux 6.13.
const attachSession = 57

// CanPair reports whether t may be given a Program with Paired.
func (a *Attacher) CanPair(t Target) bool { return a.paired && a.UsesMulti(t) }

func attachPaired(t Target, path string, p *ebpf.Program, sites []Site) ([]link.Link, error) {
	l, err := createSessionLink(t.PID, path, p, sites)
	if err != nil {
		return nil, err
	}
	return []link.Link{l}, checkDescriptor(l)
}

// createSessionLink makes the call that cilium/ebpf has no function for.
func createSessionLink(pid int, path string, p *ebpf.Program, sites []Site) (link.Link, error) {
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return nil, err
	}
	offsets, semaphores, cookies := columns(sites)
	attr := struct {
		program, _, attachType, _    uint32
		path                         *byte
		offsets, semaphores, cookies *uint64
		count, _, pid, _             uint32
	}{
		program: uint32(p.FD()), attachType: attachSession,
		path: name, offsets: &offsets[0], semaphores: &semaphores[0], cookies: &cookies[0],
		count: uint32(len(sites)), pid: uint32(pid),
	}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_LINK_CREATE, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	runtime.KeepAlive(p)
	if errno != 0 {
		return nil, errno
	}
	return link.NewFromFD(int(fd))
}

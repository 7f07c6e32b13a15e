# The arm64 machine also runs the tests of Go and C++ that the host runs for amd64.
ifdef ARM64_SYSROOT
PROGRAMS += link_register libthrower.so gospin cgospin cgoheap goheap-plain goheap-stripped goheap-pie goheap-cgo
endif

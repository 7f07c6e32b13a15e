package advice

import (
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	javaDump = "jcmd PID GC.class_histogram counts its objects by class, and jcmd PID GC.heap_dump FILE shows what holds them. Both pause it."
	nodeDump = "A heap snapshot shows what holds them: start Node with --heapsnapshot-signal=SIGUSR2 and send that signal, or call v8.writeHeapSnapshot(). That pauses it, and takes as much memory again."
)

// forManaged is about a heap of Java or V8 that has a verdict.
func forManaged(m profile.Metrics) (advice []string) {
	if leaked, ok := m.Part(profile.ManagedLeaked, profile.JavaOld); ok {
		unproven := ""
		if _, isCollected := m.Part(profile.ManagedKept, profile.JavaOld); !isCollected {
			unproven = " The old generation itself has not been collected while it was watched, so some of that may be garbage."
		}
		advice = append(advice, fmt.Sprintf("Its Java heap keeps more after each collection: the old generation has grown by about %s.%s "+
			"Which objects those are cannot be seen from outside. The lines in alloc_space are suspects, and no proof. %s", Bytes(leaked), unproven, javaDump))
	}
	if leaked, ok := m.Part(profile.ManagedLeaked, profile.V8Old); ok {
		advice = append(advice, fmt.Sprintf("Its V8 heap keeps more after each full collection, and has grown by about %s. "+
			"Which objects those are cannot be seen from outside. %s", Bytes(leaked), nodeDump))
	}
	return advice
}

// aboutManaged is the next step for a managed region that grows without a verdict.
func aboutManaged(m profile.Metrics) string {
	if _, isJava := m.Part(profile.ManagedUsed, profile.JavaMetaspace); isJava {
		old, _ := m.Part(profile.ManagedUsed, profile.JavaOld)
		return fmt.Sprintf("That is the Java heap, with its garbage and free space. Its old generation has %s. "+
			"It gets a leak verdict if its collections leave more and more. %s", Bytes(old), javaDump)
	}
	if kept, isV8 := m.Part(profile.ManagedKept, profile.V8Old); isV8 {
		return fmt.Sprintf("That is V8's heap, with its garbage and free space. Its last full collection left %s. "+
			"It gets a leak verdict if three in a row leave more and more objects. %s", Bytes(kept), nodeDump)
	}
	return "That is the heap of its runtime, with its garbage and free space. For Go, see inuse_space. " +
		"For Python, ebpfprof inspect --pid PID says what it holds, and scan.enabled what grows. Otherwise ask the runtime: jcmd GC.class_histogram for Java, a heap snapshot for Node."
}

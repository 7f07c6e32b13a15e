package attach

import (
	"errors"
	"sync"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// question is the key of a plan: a file, and the request that was put to it. See Plan.Request.
type question struct {
	object  *process.Object
	request string
}

// answer is the client's plan for a question, which all processes that map the file share.
type answer struct {
	mu    sync.Mutex
	known bool
	plan  Plan
	err   error
}

// answerTo needs the event lock.
func (p *Placer) answerTo(q question) *answer {
	if p.plans[q] == nil {
		p.plans[q] = &answer{}
	}
	return p.plans[q]
}

// ask returns a file's plan, and has the client make it if nobody has yet. It is called
// without any lock. After slowio.ErrTimeout, the next call has the client try again.
func (p *Placer) ask(f *file) (Plan, error) {
	a := f.answer
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.known {
		defer p.engine.planning.acquire(nil)()
		if err := f.object.ELF.Attempt(func() { a.plan, a.err = p.client.Plan(f.object, f.request) }); err != nil {
			a.plan, a.err = Plan{}, err
		}
		a.known = !errors.Is(a.err, slowio.ErrTimeout)
	}
	return a.plan, a.err
}

package attach

import (
	"errors"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// maxRequests bounds the requests of one process. Further ones go unanswered.
	maxRequests = 32
	// retryEvery is how often a file is tried whose filesystem does not answer.
	retryEvery = time.Second
)

// file is the state of one plan in one process. An object has one for each request.
type file struct {
	question
	// base is as in attachment.
	base   uint64
	answer *answer
	// plan is set when state leaves found. Only the session's worker uses it.
	plan Plan
	// state is under Engine.mu.
	state fileState
}

type fileState int

const (
	found fileState = iota
	// planned has probes, which are not on.
	planned
	placed
	// skipped has no probes, or they cannot be attached.
	skipped
	// dropped has been closed.
	dropped
)

// Only the session's worker calls the methods in this file, except for dropFile.

// findFiles adds the files that the process has gained, and follows its main thread.
func (s *Session) findFiles() {
	e, p := s.engine, s.placer
	var changed bool
	var requests []string
	e.locked(func() { changed, requests, s.changed = s.changed, append([]string{""}, s.requests...), false })
	if !changed {
		return
	}
	e.options.Do(func() {
		if p.sessions[s.process] != s || !s.process.IsCurrent() {
			return
		}
		tracer := s.tracer
		if tracer == nil && p.options.NewTracer != nil {
			tracer = p.options.NewTracer(s)
		}
		var files []*file
		for o, mapping := range s.process.Objects() {
			if p.options.Wants == nil || p.options.Wants(s.process, o) {
				for _, request := range requests {
					files = append(files, &file{question: question{o, request}, base: mapping.Start - mapping.Offset})
				}
			}
		}
		target := uprobe.Target{PID: s.process.PID(), Thread: s.process.LiveThread()}
		e.locked(func() {
			s.tracer = tracer
			s.follow(target)
			s.addFiles(files)
		})
	})
}

// addFiles needs both locks.
func (s *Session) addFiles(files []*file) {
	known := map[question]bool{}
	for _, f := range s.files {
		known[f.question] = true
	}
	for _, f := range files {
		if !known[f.question] {
			f.answer = s.placer.answerTo(f.question)
			s.files = append(s.files, f)
		}
	}
}

// dropFile takes the probes off a file that is about to be closed. It needs Engine.mu.
func (s *Session) dropFile(o *process.Object) {
	s.files = slices.DeleteFunc(s.files, func(f *file) bool {
		if f.object == o {
			f.state = dropped
		}
		return f.object == o
	})
	for a := range s.attachments {
		if a.object == o {
			a.remove()
		}
	}
}

func (s *Session) filesIn(state fileState) (files []*file) {
	s.engine.locked(func() {
		for _, f := range s.files {
			if f.state == state && !s.ended {
				files = append(files, f)
			}
		}
	})
	return files
}

// planFiles finds out which of the new files have probes.
func (s *Session) planFiles() {
	for _, f := range s.filesIn(found) {
		var err error
		state := skipped
		if f.plan, err = s.placer.ask(f); err == nil && !f.plan.isEmpty() {
			state, err = planned, s.prepareFor(f)
		}
		if err != nil {
			s.conclude(f, err)
			continue
		}
		s.engine.locked(func() {
			if f.state == found {
				f.state = state
			}
		})
	}
}

// prepareFor gets what a session needs before it has any probe on a file.
func (s *Session) prepareFor(f *file) error {
	_, err := s.engine.load()
	if err == nil && s.meter == nil {
		s.engine.locked(func() { err = s.engine.joinMeter(s) })
	}
	if err == nil && s.tracer != nil {
		err = s.tracer.Add(f.object, f.plan.Detail)
	}
	return err
}

// placeFiles attaches the probes that are not on.
func (s *Session) placeFiles() {
	for _, f := range s.filesIn(planned) {
		stages, err := s.stagesOf(f)
		if err == nil {
			err = s.attach(f, stages)
		}
		s.engine.locked(s.chargeAttaching)
		if errors.Is(err, ErrInterrupted) {
			return
		}
		s.conclude(f, err)
	}
}

func (s *Session) stagesOf(f *file) ([]Stage, error) {
	if s.tracer != nil {
		return s.tracer.Stages(f.object)
	}
	// This is what is_for_this_process in bpf/uprobe.h expects.
	owner := uint32(s.process.ID.StartTime) + s.process.ID.ExecCount
	var stages []Stage
	for _, stage := range f.plan.Stages {
		stage.Sites = slices.Clone(stage.Sites)
		for i := range stage.Sites {
			stage.Sites[i].Cookie |= uint64(owner) << 32
		}
		stages = append(stages, stage)
	}
	return stages, nil
}

// conclude tells the client that a file's probes are in place, or why they are not. A file
// that was not read in time stays as it is, and is tried again.
func (s *Session) conclude(f *file, err error) {
	if errors.Is(err, slowio.ErrTimeout) {
		s.engine.locked(func() { s.wakeAfter(retryEvery) })
		return
	}
	s.engine.options.Do(func() {
		var news bool
		s.engine.locked(func() { news = s.recordOutcome(f, err) })
		// An error says nothing if its cause is that the process has gone.
		if news && s.process.IsCurrent() && (err == nil || s.process.IsAlive()) {
			s.placer.client.Placed(s.process, f.object, err)
		}
	})
}

// recordOutcome notes that a file's probes are in place, or have failed. It returns false if that no
// longer matters, as when the file was closed or the probes are coming off. It needs Engine.mu.
func (s *Session) recordOutcome(f *file, err error) bool {
	switch {
	case f.state == dropped || s.ended || err == nil && s.interruption != notInterrupted:
		return false
	case err != nil:
		f.state = skipped
		return true
	}
	f.state = placed
	if s.tracer != nil {
		s.engine.children.adopt(s.process.ID.Pid)
	}
	if request := f.plan.Request; request != "" && !slices.Contains(s.requests, request) && len(s.requests) < maxRequests {
		s.requests = append(s.requests, request)
		s.changed, s.again = true, true
	}
	return true
}

package ebpfprofreceiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"

	"go.opentelemetry.io/collector/consumer/consumererror"
)

// part is what is left to send of one signal of an interval.
type part interface {
	name() string
	// send goes on from where it stopped. done is false after a refusal that is worth
	// another try. The error is the first, and may be of a request that was given up.
	send(context.Context) (done bool, err error)
}

// request is pprofile.Profiles or pmetric.Metrics.
type request[T any] interface {
	IsReadOnly() bool
	CopyTo(T)
}

// signal is the way to one pipeline.
type signal[T request[T]] struct {
	label   string
	empty   func() T
	consume func(context.Context, T) error
	// remainder returns the data that an error names as all that was not delivered.
	remainder func(error) (T, bool)
	// givenUp counts the requests that were refused for good.
	givenUp *atomic.Int64
}

// pending implements part. A consumer owns the requests that it is given, so another
// try encodes them again, which gives the same ones.
type pending[T request[T]] struct {
	*signal[T]
	requests iter.Seq[T]
	// settled counts the requests that are not to be sent again.
	settled int
	// rest takes the place of the next request, part of which was delivered.
	rest *T
}

func (p *pending[T]) name() string { return p.label }

func (p *pending[T]) send(ctx context.Context) (done bool, first error) {
	index := 0
	for next := range p.requests {
		if index++; index <= p.settled {
			continue
		}
		if p.rest != nil {
			next = p.empty()
			(*p.rest).CopyTo(next)
		}
		err := ctx.Err()
		if err == nil {
			err = p.consume(ctx, next)
		}
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("send %s: %w", p.label, err))
			if p.keeps(next, err) {
				return false, first
			}
			p.givenUp.Add(1)
		}
		p.settled, p.rest = index, nil
	}
	return true, first
}

// keeps reports whether a refused request can be sent again without arriving twice.
func (p *pending[T]) keeps(refused T, err error) bool {
	// The collector marks a request that it shares among several consumers. It does
	// not tell which of them took it.
	if consumererror.IsPermanent(err) || refused.IsReadOnly() {
		return false
	}
	if rest, ok := p.remainder(err); ok {
		p.rest = &rest
	}
	return true
}

// remainderIn is signal.remainder for errors of type E.
func remainderIn[E interface {
	error
	Data() T
}, T any](err error) (rest T, ok bool) {
	if partial, ok := errors.AsType[E](err); ok {
		return partial.Data(), true
	}
	return rest, false
}

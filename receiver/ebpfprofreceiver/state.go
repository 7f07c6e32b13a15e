package ebpfprofreceiver

import (
	"context"
	"fmt"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.uber.org/zap"
)

// The keys in a storage extension. A state that cannot be read is moved to the second.
const stateKey, damagedKey = "state", "state.damaged"

// beforeReload has the state of each receiver that has been shut down, by its component.ID. A reload makes new factories.
var beforeReload sync.Map

// savingProfiler is a profiler whose verdicts and trends the next one can take over.
type savingProfiler interface{ State() []byte }

// keeper takes a receiver's state across reloads and, with a storage extension, across restarts.
type keeper struct {
	id  component.ID
	log *zap.Logger

	mu sync.Mutex
	// client is nil without an extension, and once it has been closed.
	client    storage.Client
	hasFailed bool
}

// openKeeper is given the ID of the extension, or "".
func openKeeper(ctx context.Context, host component.Host, id component.ID, extension string, log *zap.Logger) (*keeper, error) {
	k := &keeper{id: id, log: log}
	if extension == "" {
		return k, nil
	}
	for have, found := range host.GetExtensions() {
		if stores, ok := found.(storage.Extension); ok && have.String() == extension {
			var err error
			if k.client, err = stores.GetClient(ctx, component.KindReceiver, id, ""); err != nil {
				log.Warn("Cannot open the storage, so verdicts will not survive a restart", zap.String("storage", extension), zap.Error(err))
				k.client = nil
			}
			return k, nil
		}
	}
	return nil, fmt.Errorf("storage: %q is not a storage extension that service.extensions lists", extension)
}

// load returns nil if there is no state.
func (k *keeper) load(ctx context.Context) []byte {
	if saved, ok := beforeReload.LoadAndDelete(k.id); ok {
		state, _ := saved.([]byte)
		return state
	}
	if k.client == nil {
		return nil
	}
	state, err := k.client.Get(ctx, stateKey)
	if err != nil {
		k.log.Warn("Cannot read the stored state, so earlier verdicts are gone", zap.Error(err))
	}
	return state
}

func (k *keeper) setAside(ctx context.Context, state []byte, why error) {
	k.log.Warn("The stored state cannot be used, and is set aside", zap.String("key", damagedKey), zap.Error(why))
	k.set(ctx, damagedKey, state)
}

func (k *keeper) set(ctx context.Context, key string, value []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.client == nil {
		return
	}
	err := k.client.Set(ctx, key, value)
	if err != nil && !k.hasFailed {
		k.log.Warn("Cannot store the state, so verdicts may not survive a restart", zap.Error(err))
	}
	k.hasFailed = err != nil
}

// save is for after each interval, since a collector may be killed.
func (k *keeper) save(ctx context.Context, p profiler) {
	k.mu.Lock()
	isStored := k.client != nil
	k.mu.Unlock()
	if saving, ok := p.(savingProfiler); ok && isStored {
		k.set(ctx, stateKey, saving.State())
	}
}

// close takes the state of a profiler that has stopped, which may be nil.
func (k *keeper) close(ctx context.Context, p profiler) {
	if saving, ok := p.(savingProfiler); ok {
		state := saving.State()
		beforeReload.Store(k.id, state)
		k.set(ctx, stateKey, state)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.client != nil {
		_ = k.client.Close(ctx) // All has been written.
		k.client = nil
	}
}

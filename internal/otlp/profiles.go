package otlp

import (
	"cmp"
	"iter"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// headroomBytes covers a sample without its stack, and the profile and the
// resource that it may have to open: thirty-one strings of the greatest length.
const headroomBytes = 31 * (maxStringBytes + entryBytes)

// Profiles returns the snapshot as requests of at most 1 MiB and 16,000
// samples, built one at a time. Profiles with no samples are left out.
func (e *Encoder) Profiles(snapshot *profile.Snapshot) iter.Seq[pprofile.Profiles] {
	return func(yield func(pprofile.Profiles) bool) {
		stacks := newStackSet()
		r := e.newRequest(snapshot)
		for _, process := range sortedProcesses(snapshot) {
			for _, source := range sortedProfiles(&process) {
				for _, s := range e.merge(stacks, source.Samples) {
					if !r.hasRoom(s) {
						if !yield(r.data) {
							return
						}
						r = e.newRequest(snapshot)
					}
					r.add(&process, &source, s)
				}
			}
		}
		if r.samples > 0 {
			yield(r.data)
		}
	}
}

func sortedProfiles(p *profile.Process) []profile.Profile {
	return slices.SortedStableFunc(slices.Values(p.Profiles), func(a, b profile.Profile) int {
		return cmp.Or(cmp.Compare(a.Type.Name, b.Type.Name), cmp.Compare(a.HeapSource, b.HeapSource))
	})
}

// sampleKey is what tells the samples of one profile apart.
type sampleKey struct {
	stack      *stack
	threadID   int
	threadName string
	evidence   profile.Evidence
}

type sample struct {
	sampleKey
	value int64
}

// merge adds up the samples that would look the same once sent, and sorts them.
func (e *Encoder) merge(stacks *stackSet, sources []profile.Sample) []sample {
	byID, byName := e.wants(ThreadID), e.wants(ThreadName)
	values := make(map[sampleKey]int64, len(sources))
	for _, source := range sources {
		if source.Value <= 0 {
			continue
		}
		key := sampleKey{stack: stacks.stack(source.Stack), evidence: source.Evidence}
		key.evidence.Type, key.evidence.Holder = clean(key.evidence.Type), clean(key.evidence.Holder)
		if byID {
			key.threadID = source.ThreadID
		}
		if byName {
			key.threadName = clean(source.ThreadName)
		}
		values[key] += source.Value
	}
	samples := make([]sample, 0, len(values))
	for key, value := range values {
		samples = append(samples, sample{key, value})
	}
	slices.SortFunc(samples, func(a, b sample) int {
		return cmp.Or(a.stack.compare(b.stack), cmp.Compare(a.threadID, b.threadID), cmp.Compare(a.threadName, b.threadName),
			cmp.Compare(a.evidence.State, b.evidence.State), cmp.Compare(a.evidence.Type, b.evidence.Type), cmp.Compare(a.evidence.Holder, b.evidence.Holder))
	})
	return samples
}

func (e *Encoder) wants(key string) bool { return slices.Contains(e.SampleAttributes, key) }

// request is one message under construction.
type request struct {
	encoder    *Encoder
	snapshot   *profile.Snapshot
	data       pprofile.Profiles
	dictionary *dictionary
	samples    int
	// bytes is at least the size of all but the dictionary, as protobuf.
	bytes int

	// The process and the profile that the last sample went to, and where they are in data.
	process          *profile.Process
	source           *profile.Profile
	scope            pprofile.ScopeProfiles
	profile          pprofile.Profile
	sharedAttributes []int32
}

func (e *Encoder) newRequest(snapshot *profile.Snapshot) *request {
	data := pprofile.NewProfiles()
	return &request{encoder: e, snapshot: snapshot, data: data, dictionary: newDictionary(data.Dictionary())}
}

func (r *request) hasRoom(s sample) bool {
	return r.samples < maxRequestSamples &&
		r.bytes+r.dictionary.bytes+s.stack.maxBytes+headroomBytes <= maxRequestBytes
}

func (r *request) add(process *profile.Process, source *profile.Profile, s sample) {
	if r.process != process {
		r.openProcess(process)
	}
	if r.source != source {
		r.openProfile(source)
	}
	entry := r.profile.Samples().AppendEmpty()
	entry.SetStackIndex(r.dictionary.stack(s.stack))
	entry.Values().Append(s.value)
	entry.AttributeIndices().Append(r.sharedAttributes...)
	entry.AttributeIndices().Append(r.dictionary.attributeIndices(
		attribute{key: ThreadID, number: int64(s.threadID)},
		attribute{key: ThreadName, text: s.threadName},
		attribute{key: LeakEvidence, text: string(s.evidence.State)},
		attribute{key: LeakType, text: s.evidence.Type},
		attribute{key: LeakHolder, text: s.evidence.Holder},
	)...)
	r.samples++
	r.bytes += entryBytes
}

func (r *request) openProcess(process *profile.Process) {
	entry := r.data.ResourceProfiles().AppendEmpty()
	r.encoder.resource(process).MoveTo(entry.Resource())
	r.process, r.scope = process, entry.ScopeProfiles().AppendEmpty()
	r.scope.Scope().SetName(metadata.ScopeName)
	r.scope.Scope().SetVersion(r.encoder.Version)

	r.bytes += entryBytes + len(metadata.ScopeName) + len(r.encoder.Version)
	for key, value := range entry.Resource().Attributes().All() {
		r.bytes += entryBytes + len(key) + len(value.Str())
	}
}

func (r *request) openProfile(source *profile.Profile) {
	r.source, r.profile = source, r.scope.Profiles().AppendEmpty()
	r.profile.SampleType().SetTypeStrindex(r.dictionary.text(source.Type.Name))
	r.profile.SampleType().SetUnitStrindex(r.dictionary.text(source.Type.Unit))
	r.profile.PeriodType().SetTypeStrindex(r.dictionary.text(source.Type.PeriodType))
	r.profile.PeriodType().SetUnitStrindex(r.dictionary.text(source.Type.PeriodUnit))
	r.profile.SetPeriod(source.Period)
	// Wall-clock arithmetic, so that the profile ends exactly at its gauges' time.
	start := pcommon.NewTimestampFromTime(r.snapshot.Start)
	r.profile.SetTime(start)
	r.profile.SetDurationNano(uint64(pcommon.NewTimestampFromTime(endOf(r.snapshot, r.process)) - start))
	r.bytes += 2 * entryBytes

	shared := slices.DeleteFunc([]attribute{
		{key: ServiceName, text: serviceName(r.process)},
		{key: ProcessPID, number: int64(r.process.PID)},
		{key: ContainerID, text: clean(r.process.ContainerID)},
		{key: ExecutableName, text: clean(r.process.ExecutableName)},
		{key: PodName, text: clean(r.process.Pod.Name)},
		{key: NamespaceName, text: clean(r.process.Pod.Namespace)},
		{key: ContainerName, text: clean(r.process.Pod.Container)},
		{key: NodeName, text: clean(r.encoder.Node)},
		{key: HostName, text: clean(r.encoder.Host)},
		{key: InstanceID, text: clean(r.encoder.instanceOf(r.process))},
	}, func(a attribute) bool { return !r.encoder.wants(a.key) })
	r.sharedAttributes = r.dictionary.attributeIndices(append(shared, attribute{key: HeapSource, text: source.HeapSource})...)
}

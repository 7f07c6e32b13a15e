package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// report adds the profiles and metrics of an interval's last snapshot to f.
func (h *Heap) report(f *probe.Figures, s Snapshot) {
	kind, status := h.spec.Kind, s.Status
	addProfiles := func(view profile.HeapView, of func(*SiteFigures) leak.Amount) (bytes, blocks int64) {
		space := f.AddProfile(kind.Space(view), status.Period, status.Source)
		objects := f.AddProfile(kind.Objects(view), status.Period, status.Source)
		for i := range s.Sites {
			site := &s.Sites[i]
			bytes += space.Add(site.Place, of(site).Bytes)
			blocks += objects.Add(site.Place, of(site).Blocks)
		}
		return bytes, blocks
	}
	if !status.NoAllocated {
		bytes, blocks := addProfiles(profile.Allocated, func(s *SiteFigures) leak.Amount { return s.Allocated })
		h.reported.bytes += bytes
		h.reported.allocations += blocks
		f.AddToMetric(profile.HeapAllocated, kind, h.reported.bytes)
		f.AddToMetric(profile.HeapAllocations, kind, h.reported.allocations)
	}
	if !status.NoInUse {
		bytes, _ := addProfiles(profile.InUse, func(s *SiteFigures) leak.Amount { return s.InUse })
		f.AddToMetric(profile.HeapInUse, kind, bytes)
	}
	if h.leak.Enabled && !status.NoLeaks {
		bytes, _ := addProfiles(profile.Leaked, func(s *SiteFigures) leak.Amount { return s.Leaked })
		f.AddToMetric(profile.HeapLeaked, kind, bytes)
	}
	if h.spec.OfAllocator || h.spec.Managed {
		h.reportOutlook(f)
	}
	if h.shortLived.Enabled && !status.NoAllocated {
		_, blocks := addProfiles(profile.ShortLived, func(s *SiteFigures) leak.Amount { return s.ShortLived })
		h.reported.shortLived += blocks
		f.AddToMetric(profile.HeapShortLived, kind, h.reported.shortLived)
	}
}

// reportOutlook says why there is no verdict, where the heap is the reason.
func (h *Heap) reportOutlook(f *probe.Figures) {
	if withheld := int64(h.outlook.Withheld); withheld > 0 {
		f.AddToMetric(profile.HeapWithheld, h.spec.Kind, withheld)
	}
	_, hasOne := f.Metrics.Sum(profile.HeapTimeToVerdict)
	if wait := h.timeToVerdict(); wait > 0 && !hasOne {
		f.Metrics = append(f.Metrics, profile.Metric{Name: profile.HeapTimeToVerdict, HeapKind: h.spec.Kind, Float: wait.Seconds()})
	}
}

// listBlocks adds the blocks that are behind the in-use and leak profiles to f.
func (h *Heap) listBlocks(f *probe.Figures, last Snapshot, now kernel.Time) {
	for id, b := range h.blocks {
		leaked := !last.Status.NoLeaks && h.verdictOf(b.site).Share > 0 && h.isOld(b, now)
		if b.amount.Blocks > 0 && (leaked || !last.Status.NoInUse && b.state <= exempt) {
			f.Blocks = append(f.Blocks, probe.Block{
				Heap: h.spec.Kind, Address: id.Address, Size: SizeOf(b.amount), Time: id.Born, Leaked: leaked, Stack: b.site.Stack(),
			})
		}
	}
}

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/testutil/otlpcheck"
	"github.com/ebpfprof/ebpfprof/internal/testutil/recorded"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// totals adds up every sample by Pyroscope's name of its type, as Pyroscope does.
type totals map[string]int64

func (totals) AddMetrics(pmetric.Metrics) error { return nil }

func (sums totals) AddProfiles(data pprofile.Profiles) error {
	if err := otlpcheck.Profiles(data); err != nil {
		return err
	}
	texts := data.Dictionary().StringTable()
	for _, resource := range data.ResourceProfiles().All() {
		for _, p := range resource.ScopeProfiles().At(0).Profiles().All() {
			name, unit := texts.At(int(p.SampleType().TypeStrindex())), texts.At(int(p.SampleType().UnitStrindex()))
			id, factor := "memory:"+name+":"+unit+":memory:bytes", int64(1)
			switch name {
			case "samples":
				id, factor = "process_cpu:cpu:nanoseconds:cpu:nanoseconds", p.Period()
			case "off_cpu":
				id = "off_cpu:off_cpu:nanoseconds::"
			}
			for _, sample := range p.Samples().All() {
				sums[id] += factor * sample.Values().At(0)
			}
		}
	}
	return nil
}

// pyroscopeTotal asks for the total of one type and service in the last hour.
func pyroscopeTotal(t *testing.T, address, id, service string) int64 {
	question := fmt.Sprintf(`{"start": %d, "end": %d, "profileTypeID": %q, "labelSelector": "{service_name=\"%s\"}"}`,
		time.Now().Add(-time.Hour).UnixMilli(), time.Now().Add(time.Minute).UnixMilli(), id, service)
	response, err := http.Post("http://"+address+"/querier.v1.QuerierService/SelectMergeStacktraces", "application/json", strings.NewReader(question))
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
	var answer struct{ Flamegraph struct{ Total json.Number } }
	require.NoError(t, json.Unmarshal(body, &answer))
	total, _ := strconv.ParseInt(answer.Flamegraph.Total.String(), 10, 64) // A total of 0 is left out.
	return total
}

// EBPFPROF_TEST_PYROSCOPE is the host and port of a Pyroscope without authentication.
func TestEveryProfileTypeReachesPyroscopeWithItsTotal(t *testing.T) {
	address, standIn := os.Getenv("EBPFPROF_TEST_PYROSCOPE"), startBackend(t)
	service := fmt.Sprint("ebpfprof-test-", time.Now().UnixNano())
	programs := []*workload.Program{
		workload.Start(t, "heap-glibc", "mixed", 100), workload.Start(t, "mappings", "ranges"), workload.Start(t, "cuda-shared", "everything"),
		workload.Start(t, "kernel_heap", "pipes", 4), workload.Start(t, "spin", "split", 200), workload.Start(t, "regions-glibc", "large_blocks", 256),
	}
	var rules []string
	for _, program := range programs {
		rules = append(rules, fmt.Sprintf("{pid: %d, service_name: %s}", program.PID, service))
	}
	config, recording := toFile(t, `{include: [`+strings.Join(rules, ", ")+`], collection_interval: 1s,
    heap: {attach: included, sample_bytes: 1, max_overhead_percent: unlimited, mmap: true}, leak: {min_age: 0, require_growth: false}, cpu: {frequency: 199},
    short_lived: {enabled: true, max_lifetime: 1s}, off_cpu: {enabled: true}, kernel_heap: {enabled: true, sample_bytes: 1}, cuda: {enabled: true}}`)
	s := serve(t, collectorWith("../examples/pyroscope.yaml", config, fmt.Sprintf(`yaml:
exporters::otlp_grpc::endpoint: %q
service::pipelines::profiles::exporters: [otlp_grpc, file]`, cmp.Or(address, standIn.address))))
	for _, program := range programs {
		program.Step()
	}
	// A leak has grown only once it has been reported.
	waitFor(t, "a leak", func() bool { return strings.Contains(read(t, recording), "keep_large_block") })
	programs[len(programs)-1].Step()
	s.shutDown(t)

	sent, received := totals{}, totals{}
	recorded.Read(t, strings.NewReader(read(t, recording)), sent)
	const heaps, views = 5, 3
	assert.Len(t, sent, 2*(heaps*views+1)+4, "bytes and blocks of each view of each heap and of the short-lived, CPU, off-CPU, resident memory and the growth of leaks")
	for _, panel := range readDashboard(t, "../examples/grafana/dashboard.json").Panels {
		if id := panel.Targets[0].ProfileTypeID; id != "" {
			assert.Contains(t, sent, id)
		}
	}
	if address == "" {
		t.Log("EBPFPROF_TEST_PYROSCOPE is not set, so the validator of Pyroscope's rules stands in for it")
		for _, request := range standIn.profiles.AllProfiles() {
			require.NoError(t, received.AddProfiles(request))
		}
	} else {
		for id, total := range sent {
			waitFor(t, id+" to be stored", func() bool {
				received[id] = pyroscopeTotal(t, address, id, service)
				return received[id] >= total
			})
		}
	}
	assert.Equal(t, sent, received)
}

package pods

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var container = strings.Repeat("3f", 32)

func podOf(n *Names, container string) profile.Pod {
	processes := []profile.Process{{ContainerID: container, PodUID: "1"}}
	n.Add(processes)
	return processes[0].Pod
}

func TestAContainerGetsItsNamesWhenItsLinkIsThere(t *testing.T) {
	directory := t.TempDir()
	n, path := New(directory, zap.NewNop()), filepath.Join(directory, "shop-7d9c5b6f4-x2k8p_web_istio-proxy-"+container+".log")
	assert.Zero(t, podOf(n, container))
	require.NoError(t, os.Symlink("/var/log/pods/web_shop-7d9c5b6f4-x2k8p_1/istio-proxy/0.log", path))
	wanted := profile.Pod{Name: "shop-7d9c5b6f4-x2k8p", Namespace: "web", Container: "istio-proxy"}
	assert.Equal(t, wanted, podOf(n, container))
	require.NoError(t, os.Remove(path))
	assert.Zero(t, podOf(n, "another"))
	assert.Equal(t, wanted, podOf(n, container), "for its last figures")
}

func TestAMissingFolderCostsTheLabelsAndOneWarning(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	n := New(filepath.Join(t.TempDir(), "missing"), zap.New(core))
	assert.Zero(t, podOf(n, container))
	assert.Zero(t, podOf(n, container))
	assert.Equal(t, 1, logs.Len())
}

func TestAPodIsNamedAfterItsWorkload(t *testing.T) {
	for pod, workload := range map[string]string{
		"shop-api-7d9c5b6f4-x2k8p": "shop-api", "node-exporter-4tq9z": "node-exporter", "postgres-0": "postgres",
		"backup-29112480-hw7mn": "backup", "etcd-master": "etcd-master", "redis-cache": "redis-cache",
	} {
		assert.Equal(t, workload, Workload(pod))
	}
}

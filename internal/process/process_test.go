package process

import (
	"maps"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContainersAndPodsAreReadFromCgroups(t *testing.T) {
	id, pod := strings.Repeat("0123abcd", 8), "12345678-aaaa-bbbb-cccc-1234567890ab"
	for file, want := range map[string][2]string{
		"0::/user.slice/user-1000.slice/session-2.scope\n":                                                                  {},
		"0::/system.slice/docker-" + id + ".scope\n":                                                                        {id},
		"3:cpuset:/\n2:cpu,cpuacct:/docker/" + id + "\n0::/\n":                                                              {id},
		"0::/machine.slice/libpod-" + id + ".scope/container\n":                                                             {id},
		"0::/machine.slice/libpod-conmon-" + id + ".scope\n":                                                                {},
		"0::/../../kubepods/burstable/pod" + pod + "/" + id:                                                                 {id, pod},
		"0::/kubepods.slice/kubepods-besteffort-pod" + strings.ReplaceAll(pod, "-", "_") + ".slice/crio-" + id + ".scope\n": {id, pod},
	} {
		container, podUID := containerOf(file)
		assert.Equal(t, want, [2]string{container, podUID}, file)
	}
}

func TestMapsKeepOnlyCodeAndTheWholePath(t *testing.T) {
	ms, err := parseMaps(strings.NewReader(`1000-2000 r--p 00000000 fe:01 77                         /opt/my  app (deleted)
2000-3000 r-xp 00001000 fe:01 77                         /opt/my  app (deleted)
5000-6000 rwxp 00000000 00:00 0 
`))
	require.NoError(t, err)
	require.Len(t, ms, 2)
	assert.Equal(t, source{device: 0xfe01, inode: 77, path: "/opt/my  app"}, *ms.find(0x2fff).source)
	assert.False(t, ms.find(0x5000).HasFile())
	assert.Nil(t, ms.find(0x3000))
}

func TestLaterMappingsTrimEarlierOnes(t *testing.T) {
	type content struct{ inode, offset uint64 }
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		var ms mappings
		want := map[uint64]content{}
		for inode := uint64(1); inode < 12; inode++ {
			start, size, offset := random.Uint64N(50), 1+random.Uint64N(20), random.Uint64N(100)
			ms.insert(newMapping(start, start+size, offset, 1, inode, "file"))
			for i := range size {
				want[start+i] = content{inode, offset + i}
			}
		}
		got := map[uint64]content{}
		for address := range uint64(80) {
			if m := ms.find(address); m != nil {
				got[address] = content{m.source.inode, address - m.Start + m.Offset}
			}
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}

// fake is a process whose command line is unreadable if it is empty.
type fake struct {
	pid          int
	name, line   string
	kernelThread bool
}

func (f fake) PID() int                    { return f.pid }
func (f fake) HasThread(tid int) bool      { return tid == f.pid }
func (f fake) IsKernelThread() bool        { return f.kernelThread }
func (f fake) comm() (string, bool)        { return f.name, true }
func (f fake) executable() (string, bool)  { return "/bin/" + f.name, true }
func (f fake) commandLine() (string, bool) { return f.line, f.line != "" }
func (fake) cgroup() (string, bool)        { return "0::/\n", true }

func TestRulesSelectAlongAChainOfDescendants(t *testing.T) {
	yes, named := true, regexp.MustCompile
	chain := []fake{{1, "kthreadd", "-", true}, {2, "shell", "shell -c", false}, {3, "server", "", false}, {4, "worker", "worker", false}}
	for name, c := range map[string]struct {
		selector
		want []string
	}{
		"no rules":          {selector{}, []string{"kthreadd", "shell", "server", "worker"}},
		"descendants":       {selector{include: []Rule{{PID: 2, Children: true}}}, []string{"shell", "server", "worker"}},
		"no descendants":    {selector{include: []Rule{{PID: 2}}}, []string{"shell"}},
		"all keys":          {selector{include: []Rule{{PID: 2, Comm: named("server")}}}, nil},
		"any rule":          {selector{include: []Rule{{PID: 2}, {Executable: named("worker")}}}, []string{"shell", "worker"}},
		"kernel threads":    {selector{include: []Rule{{KernelThreads: &yes, Children: true}}}, []string{"kthreadd"}},
		"no kernel threads": {selector{exclude: []Rule{{KernelThreads: &yes, Children: true}}}, []string{"shell", "server", "worker"}},
		"past an exclusion": {selector{include: []Rule{{PID: 2, Children: true}}, exclude: []Rule{{PID: 3}}}, []string{"shell", "worker"}},
		"exclusion wins":    {selector{include: []Rule{{PID: 4}}, exclude: []Rule{{PID: 2, Children: true}}}, nil},
		"unreadable, in":    {selector{include: []Rule{{CommandLine: named("")}}}, []string{"kthreadd", "shell", "worker"}},
		"unreadable, out":   {selector{exclude: []Rule{{CommandLine: named("other"), Children: true}}}, []string{"kthreadd", "shell", "worker"}},
	} {
		c.bound = map[*Rule]uint64{}
		var got []string
		var inherited inheritedRules
		for _, f := range chain {
			choice := c.choose(f, uint64(f.pid), inherited)
			inherited = choice.passes
			if choice.selected {
				got = append(got, f.name)
			}
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestAShadowStackIsAssumedUnlessTheStatusRulesItOut(t *testing.T) {
	assert.True(t, mayHaveShadowStack(maps.All(map[string][]string{"x86_Thread_features": {"shstk", "wrss"}})))
	assert.True(t, mayHaveShadowStack(maps.All(map[string][]string{})))
	assert.False(t, mayHaveShadowStack(maps.All(map[string][]string{"Name": {"shstk"}, "x86_Thread_features_locked": {"shstk"}})))
}

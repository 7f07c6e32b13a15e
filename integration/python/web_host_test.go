//go:build !vm

package python_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// serve starts gunicorn with a Flask application, and returns a function that makes one request.
func serve(t *testing.T, workers string) (request func()) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	require.NoError(t, err)
	defer socket.Close()
	cmd := exec.Command(fromConda(t, "3.12"), "-B", "-m", "gunicorn", "--bind=fd://3", "--worker-class="+workers, "--log-level=error", "webapp:app")
	cmd.Dir, cmd.ExtraFiles, cmd.Stderr = filepath.Join(workload.Sources(), "../../scoreboard/testdata"), []*os.File{socket}, os.Stderr
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "HOME="+t.TempDir()), &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: rig.Patience}
	return func() {
		response, err := client.Get("http://" + listener.Addr().String() + "/ok")
		require.NoError(t, err)
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		require.Equal(t, http.StatusOK, response.StatusCode)
	}
}

//test:slow
//test:timed
func TestTheSamplesOfAWebApplicationAreWholeAndNamed(t *testing.T) {
	for _, workers := range []string{"sync", "gthread", "gevent"} {
		t.Run(workers, func(t *testing.T) {
			fromConda(t, "3.12")
			r := rig.Start(t, rig.WithCPU, rig.UserStacksOnly, rig.OwnChildren)
			request := serve(t, workers)
			request()
			r.Take()
			for range 3000 {
				request()
			}
			f := r.Take()
			var good, all, between int64
			for _, s := range f.Samples("samples") {
				// A thread that is between two greenlets has no frames of Python. It mostly maps their stacks, at a cost that varies.
				if workers == "gevent" && pythonFrames(s) == nil {
					between += s.Value
					continue
				}
				names := rig.Functions(s)
				// The native frames that began a greenlet may be gone.
				if start := slices.Index(names, "_handle_and_close_when_done"); start >= 0 {
					names = names[:start]
				}
				isBad := slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "[") }) || pythonFrames(s) == nil
				if all += s.Value; !isBad {
					good += s.Value
				}
			}
			t.Logf("%d of %d samples are whole and named, and %d more are between greenlets", good, all, between)
			assert.Greater(t, float64(good), 0.99*float64(all))
			assert.Less(t, between, all/2)
			assert.Positive(t, f.Under("samples", "render", "Flask.wsgi_app"))
		})
	}
}

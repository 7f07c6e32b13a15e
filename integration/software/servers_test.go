//go:build !vm

package software_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

// serve starts a server that forks, and ends it with its children.
func serve(t *testing.T, cmd *exec.Cmd, stop syscall.Signal) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(stop)
		_ = cmd.Wait()
	})
}

// openDirectory returns one that the user nobody can write to, unlike those of t.TempDir.
func openDirectory(t *testing.T) string {
	directory, err := os.MkdirTemp("", "regions")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	require.NoError(t, exec.Command("chown", "nobody", directory).Run())
	return directory
}

func startNginx(t *testing.T) (worker int, socket string) {
	directory := openDirectory(t)
	require.NoError(t, os.WriteFile(directory+"/nginx.conf", fmt.Appendf(nil, `daemon off; pid %[1]s/pid; worker_rlimit_nofile 1024;
events { worker_connections 20000; }
http { access_log off; limit_req_zone $pid zone=z:8m rate=1000r/s; server { listen unix:%[1]s/s; location / { return 200 $pid; } } }`, directory), 0o644))
	serve(t, exec.Command("/usr/sbin/nginx", "-e", directory+"/log", "-c", directory+"/nginx.conf"), syscall.SIGTERM)
	require.Eventually(t, func() bool {
		reply, _ := exec.Command("curl", "-s", "--unix-socket", directory+"/s", "http://localhost/").Output()
		_, err := fmt.Sscan(string(reply), &worker)
		return err == nil
	}, rig.Patience, 20*time.Millisecond)
	return worker, directory + "/s"
}

// startPostgres returns the directory of its socket, and a maker of its commands.
func startPostgres(t *testing.T) (string, func(name string, args ...string) *exec.Cmd) {
	directory := openDirectory(t)
	command := func(name string, args ...string) *exec.Cmd {
		paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
		require.NotEmpty(t, paths)
		return exec.Command("setpriv", append([]string{"--reuid=nobody", "--regid=nogroup", "--clear-groups", paths[0]}, args...)...)
	}
	output, err := command("initdb", "--no-sync", "--auth=trust", directory).CombinedOutput()
	require.NoError(t, err, "%s", output)
	serve(t, command("postgres", "-c", "listen_addresses=", "-c", "fsync=off", "-c", "jit=off", "-c", "work_mem=64kB", "-k", directory, "-D", directory), syscall.SIGINT)
	require.Eventually(t, func() bool { return command("pg_isready", "-h", directory, "-d", "postgres").Run() == nil }, rig.Patience, 20*time.Millisecond)
	return directory, command
}

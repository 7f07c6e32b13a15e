package rootfs

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

func TestOnlyRegularFilesInsideTheRootAreOpened(t *testing.T) {
	outside := t.TempDir()
	dir := filepath.Join(outside, "root")
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, os.WriteFile(outside+"/secret", nil, 0o600))
	require.NoError(t, os.WriteFile(dir+"/file", []byte("inside"), 0o600))
	require.NoError(t, unix.Mkfifo(dir+"/fifo", 0o600))
	for link, target := range map[string]string{"inner": "/file", "absolute": outside + "/secret", "relative": "../secret"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	root, err := Open(dir)
	require.NoError(t, err)
	for path, want := range map[string]error{
		"/absolute": fs.ErrNotExist, "/relative": fs.ErrNotExist, "../secret": fs.ErrNotExist,
		"/fifo": ErrNotRegular, "/": ErrNotRegular,
	} {
		_, err := root.Open(path)
		require.ErrorIs(t, err, want, path)
	}
	for _, path := range []string{dir + "/fifo", os.DevNull} {
		_, err := OpenRegular(slowio.Source{}, path)
		require.ErrorIs(t, err, ErrNotRegular, path)
	}
	f, err := root.Open("/inner")
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, root.Close())
	text, err := io.ReadAll(io.NewSectionReader(f, 0, 100))
	require.NoError(t, err)
	require.Equal(t, "inside", string(text))
	_, err = root.Open("/file")
	require.Error(t, err)
}

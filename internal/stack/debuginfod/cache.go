package debuginfod

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// marker is in each directory that is a cache of ours. Nothing is deleted from any other, such as a /usr/lib/debug that was named by mistake.
const marker = "ebpfprof-cache"

// claim makes the directory a cache, unless it has debug files of someone else.
func claim(directory string) error {
	if _, err := os.Stat(filepath.Join(directory, marker)); err == nil {
		return nil
	} else if _, err := os.Stat(filepath.Join(directory, ".build-id")); err == nil {
		return &fs.PathError{Op: "use as a cache a directory that has other debug files:", Path: directory, Err: fs.ErrExist}
	}
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(directory, marker), nil, 0o600)
}

// trim deletes the oldest files until the rest take no more than room.
func trim(directory string, room int64) error {
	if err := claim(directory); err != nil {
		return err
	}
	type cached struct {
		name string
		fs.FileInfo
	}
	var files []cached
	names, _ := fs.Glob(os.DirFS(directory), ".build-id/*/*.debug") // The pattern is valid.
	for _, name := range names {
		if info, err := os.Lstat(filepath.Join(directory, name)); err == nil {
			files = append(files, cached{filepath.Join(directory, name), info})
		}
	}
	slices.SortFunc(files, func(a, b cached) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if room -= file.Size(); room < 0 {
			if err := os.Remove(file.name); err != nil {
				return err
			}
		}
	}
	return nil
}

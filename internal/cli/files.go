package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
)

// readFiles reads recordings, and folders of them, as one. It warns of what is damaged.
func readFiles(cmd *cobra.Command, sink input.Sink, names ...string) error {
	// A file may be empty just after it has been rotated, and a folder may hold other things too.
	var passedOver []error
	hasRecording := false
	for _, name := range names {
		files, isFolder, err := filesIn(name)
		if err != nil {
			return err
		}
		for _, file := range files {
			damage, err := readFile(file, cmd.InOrStdin(), sink)
			if errors.Is(err, input.ErrEmpty) || isFolder && errors.As(err, new(input.NoRecordingError)) {
				passedOver = append(passedOver, err)
			} else if err != nil {
				return err
			}
			for _, what := range damage {
				diagnose(cmd, "warning: %s: %s", file, what)
			}
			hasRecording = hasRecording || err == nil
		}
	}
	if !hasRecording {
		return errors.Join(passedOver[:min(len(passedOver), 3)]...)
	}
	for _, err := range passedOver {
		diagnose(cmd, "warning: left out %v", err)
	}
	return nil
}

// filesIn returns the files of a folder by name, which puts the rotated ones before the present one. For a file it returns that.
func filesIn(name string) (files []string, isFolder bool, _ error) {
	if info, _ := os.Stat(name); name == "-" || info == nil || !info.IsDir() {
		return []string{name}, false, nil
	}
	entries, err := os.ReadDir(name)
	for _, entry := range entries {
		if info, _ := os.Stat(filepath.Join(name, entry.Name())); info != nil && info.Mode().IsRegular() {
			files = append(files, filepath.Join(name, entry.Name()))
		}
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s is a directory with no files", name)
	}
	return files, true, err
}

func readFile(name string, stdin io.Reader, sink input.Sink) (damage []string, _ error) {
	from := stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	damage, err := input.Read(from, sink)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return damage, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && infoA.Mode().IsRegular() && os.SameFile(infoA, infoB)
}

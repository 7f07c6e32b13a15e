package config

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
)

// Symbols says where the names of functions are looked for.
type Symbols struct {
	DebugDirectories []string `mapstructure:"debug_directories" default:"[/usr/lib/debug]" check:"absolute_path"`
	// DebuginfodURLs are asked for the debug files that the host lacks.
	DebuginfodURLs []string `mapstructure:"debuginfod_urls"`
	// DebuginfodCache is where those are kept, or "" for the user's cache directory.
	DebuginfodCache string `mapstructure:"debuginfod_cache"`
}

func (s *Symbols) checkTogether(p problems) {
	for i, text := range s.DebuginfodURLs {
		address, err := url.Parse(text)
		p.at("debuginfod_urls").entry(i).require(err == nil && address.Host != "" && (address.Scheme == "http" || address.Scheme == "https"),
			"must be a URL that begins with https:// or http://")
	}
	p.at("debuginfod_cache").require(s.DebuginfodCache == "" || filepath.IsAbs(s.DebuginfodCache), "must be an absolute path")
	p.at("debuginfod_cache").require(len(s.DebuginfodURLs) == 0 || s.Cache() != "", "must be given, since neither HOME nor XDG_CACHE_HOME is set")
}

// Cache returns the directory for downloaded files, or "" if there is none.
func (s *Symbols) Cache() string {
	if s.DebuginfodCache != "" {
		return s.DebuginfodCache
	} else if own, err := os.UserCacheDir(); err == nil {
		return filepath.Join(own, "ebpfprof")
	}
	return ""
}

// Directories returns all in which debug files are looked for.
func (s *Symbols) Directories() []string {
	directories := slices.Clone(s.DebugDirectories)
	if len(s.DebuginfodURLs) == 0 {
		return directories
	} else if len(directories) == 0 {
		directories = Default().Symbols.DebugDirectories
	}
	return append(directories, s.Cache())
}

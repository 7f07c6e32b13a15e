package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// A Case is a program, and the truth about its memory. README.md describes the fields.
// One with neither causes nor advice is healthy.
type Case struct {
	Name   string `yaml:"name"`
	Source string `yaml:"source"`

	Command     []string          `yaml:"command"`
	Env         map[string]string `yaml:"env"`
	Needs       []string          `yaml:"needs"`
	Setup       string            `yaml:"setup"`
	Input       string            `yaml:"input"`
	Client      string            `yaml:"client"`
	AttachAfter time.Duration     `yaml:"attach_after"`
	Spins       bool              `yaml:"spins"`
	Cores       float64           `yaml:"cores"`

	Real     bool           `yaml:"real"`
	OwnCount bool           `yaml:"own_count"`
	Measured bool           `yaml:"measured"`
	Holder   *regexp.Regexp `yaml:"holder"`
	Causes   []framePattern `yaml:"causes"`
	Related  []framePattern `yaml:"related"`
	Innocent []framePattern `yaml:"innocent"`
	Advice   *regexp.Regexp `yaml:"advice"`
	Once     bool           `yaml:"once"`
	Whole    bool           `yaml:"whole"`
	Fills    bool           `yaml:"fills"`
}

func (c *Case) leaks() bool { return len(c.Causes) > 0 || c.Advice != nil }

// countsItself reports whether the program prints the truth. Otherwise that is its memory's growth.
func (c *Case) countsItself() bool { return !c.Real && !c.Measured || c.OwnCount }

// isCause reports whether a leak is one of the case's causes. Where there is a holder, that is enough for a leak without a stack.
func (c *Case) isCause(cause int, leak stack) bool {
	if c.Holder != nil && leak.evidence != "" && !c.Holder.MatchString(leak.evidence) {
		return false
	}
	return leak.isTypeOnly || c.Causes[cause].isOn(leak)
}

// leaksIn returns those that the case is judged by.
func (c *Case) leaksIn(i interval) []stack {
	if c.Holder == nil {
		return i.leaks
	}
	return slices.Concat(i.leaks, i.byScan)
}

// targets returns what testdata/Makefile must make for the case, relative to the cache.
func (c *Case) targets() []string {
	if program, written := strings.CutPrefix(c.Command[0], "$BIN/"); written {
		return append([]string{"bin/" + program}, c.Needs...)
	}
	return c.Needs
}

func (c *Case) validate() error {
	switch {
	case c.Name == "" || len(c.Command) == 0:
		return errors.New("it needs a name and a command")
	case c.Real && c.leaks() && c.Source == "":
		return errors.New("a leak in real software needs the address of its report as source")
	case !c.countsItself() && len(c.Causes) > 1:
		return errors.New("the growth of real software cannot be divided among causes: join them with |")
	case c.Fills && (c.leaks() || c.Real):
		return errors.New("only a written, healthy program can say when it is full")
	}
	return nil
}

// A framePattern is a regular expression for whole words in the name of a function or a file.
type framePattern struct{ words *regexp.Regexp }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *framePattern) UnmarshalText(text []byte) (err error) {
	p.words, err = regexp.Compile(`\b(?:` + string(text) + `)\b`)
	return err
}

func (p framePattern) isOn(leak stack) bool {
	return slices.ContainsFunc(leak.frames, func(f frame) bool {
		return p.words.MatchString(f.function) || p.words.MatchString(f.file)
	})
}

func anyIsOn(patterns []framePattern, leak stack) bool {
	return slices.ContainsFunc(patterns, func(p framePattern) bool { return p.isOn(leak) })
}

// loadCases reads every YAML file of a directory.
func loadCases(directory fs.FS) ([]*Case, error) {
	files, err := fs.Glob(directory, "*.yaml")
	if err != nil {
		return nil, err
	}
	var all []*Case
	for _, file := range files {
		text, err := fs.ReadFile(directory, file)
		if err != nil {
			return nil, err
		}
		var cases []*Case
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		if err := decoder.Decode(&cases); err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		for _, c := range cases {
			if err := c.validate(); err != nil {
				return nil, fmt.Errorf("%s: case %q: %w", file, c.Name, err)
			}
			if slices.ContainsFunc(all, func(other *Case) bool { return other.Name == c.Name }) {
				return nil, fmt.Errorf("%s: case %q: another has that name", file, c.Name)
			}
			all = append(all, c)
		}
	}
	return all, nil
}

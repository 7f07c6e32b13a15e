// Package page writes findings and flame graphs as one HTML file, which needs no network.
package page

import (
	"bytes"
	_ "embed"
	"html/template"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
)

var (
	//go:embed page.html
	layout string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
	// licence is that of pprof's flame graph, as well as ours.
	//go:embed LICENSE
	licence string
)

// Page is what is shown, in this order. Any text may come from a target.
type Page struct {
	Title string
	// About has sentences about the recording as a whole.
	About    []string
	Findings summary.Summary
	// Text is shown as it is.
	Text   string
	Graphs []Graph
}

// Graph is a flame graph. The page opens on the first.
type Graph struct {
	// Profile has one sample type.
	Profile *pprof.Profile
	// Caption has its total, and what is not known.
	Caption string
	// ByLine keeps the lines of a function apart.
	ByLine bool
}

// HTML returns the whole file.
func (p *Page) HTML() ([]byte, error) {
	// The processes beyond that are only counted.
	const mostProcesses = 20
	view := struct {
		*Page
		Shown   summary.Summary
		Others  int
		Viewer  viewer
		Drawn   []drawing
		Style   template.CSS
		Script  template.JS
		Licence string
	}{Page: p, Style: template.CSS(style), Script: template.JS(script), Licence: licence}
	for i, process := range p.Findings {
		if i < mostProcesses && (process.IsOfNote || !p.Findings.IsOfNote()) {
			view.Shown = append(view.Shown, process)
		} else {
			view.Others++
		}
	}
	for _, g := range p.Graphs {
		d, err := view.Viewer.draw(g)
		if err != nil {
			return nil, err
		}
		view.Drawn = append(view.Drawn, d)
	}
	t, err := template.New("").Funcs(template.FuncMap{
		"chart":   newChart,
		"largest": func(leaks []summary.Leak) []summary.Leak { return leaks[:min(len(leaks), summary.MostLeaks)] },
	}).Parse(layout)
	if err != nil {
		return nil, err
	}
	var file bytes.Buffer
	err = t.Execute(&file, view)
	return file.Bytes(), err
}

package page

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"regexp"

	"github.com/ebpfprof/ebpfprof/internal/cli/webui"
)

// Within a script, pprof has escaped every "<" of a name.
var (
	scripts = regexp.MustCompile(`(?s)<script[^>]*>(.*?)</script>`)
	styles  = regexp.MustCompile(`(?s)<style[^>]*>(.*?)</style>`)
)

// viewer is pprof's flame graph, taken from the page that its web interface serves. So it comes with the Go module, and is not copied here.
type viewer struct {
	Style  template.CSS
	Script template.JS
}

// drawing is the script that has the viewer show one graph.
type drawing struct {
	Type, Caption string
	// Packed is gzipped and in base64, which makes it about a tenth of the size. It is empty if there are no samples.
	Packed string
}

func (v *viewer) draw(g Graph) (drawing, error) {
	d := drawing{Type: g.Profile.SampleType[0].Type, Caption: g.Caption}
	if len(g.Profile.Sample) == 0 {
		return d, nil
	}
	page, err := webui.FlameGraph(g.Profile, g.ByLine)
	if err != nil {
		return d, fmt.Errorf("draw %s: %w", d.Type, err)
	}
	// The scripts are the menus, the viewer and its call. The second style is the viewer's.
	js, css := scripts.FindAllSubmatchIndex(page[:min(len(page), 1<<18)], 2), styles.FindAllSubmatch(page, 2)
	start, end := bytes.LastIndex(page, []byte("<script")), bytes.LastIndex(page, []byte("</script>"))
	if len(js) < 2 || len(css) < 2 || start < js[1][1] || end < start {
		return d, errors.New("this version of pprof has another flame graph than was expected")
	}
	v.Style = template.CSS(css[1][1])
	v.Script = template.JS(string(page[js[0][2]:js[0][3]]) + string(page[js[1][2]:js[1][3]]))
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, call, _ := bytes.Cut(page[start:end], []byte(">"))
	_, err = packer.Write(call)
	err = errors.Join(err, packer.Close())
	d.Packed = base64.RawURLEncoding.EncodeToString(packed.Bytes())
	return d, err
}

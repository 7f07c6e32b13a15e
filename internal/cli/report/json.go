package report

import "encoding/json"

// jsonVersion rises only if a field changes its meaning. docs/memory.md describes them.
const jsonVersion = 1

// JSON returns the findings for scripts.
func JSON(processes []Process) ([]byte, error) {
	text, err := json.MarshalIndent(struct {
		Version   int       `json:"version"`
		Processes []Process `json:"processes"`
	}{jsonVersion, processes}, "", "  ")
	return append(text, '\n'), err
}

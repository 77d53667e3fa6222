package op

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestChangesOfLeavesOutWhatDidNotChange(t *testing.T) {
	changes := struct {
		Enabled *bool    `json:"enabled"`
		Started bool     `json:"started"`
		Removed []string `json:"removed"`
		Reason  string   `json:"-"`
	}{Enabled: new(false), Removed: []string{}, Reason: "asked"}
	if diff := cmp.Diff(map[string]any{"enabled": new(false)}, ChangesOf(changes)); diff != "" {
		t.Error(diff)
	}
}

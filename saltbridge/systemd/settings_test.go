package systemd

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseSettings(t *testing.T) {
	got := ParseSettings("[A]\nx=1 \\\n# note\n 2\ny=1\ny=\n; z=1\n[B]\n x = a\\\\\nx=b\n")
	if diff := cmp.Diff(map[string][]string{"A.x": {"1", "2"}, "B.x": {`a\\`, "b"}}, got); diff != "" {
		t.Error(diff)
	}
}

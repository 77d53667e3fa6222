package op

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Fingerprints are stored: if this one changes, no job can be joined across an upgrade.
func TestFingerprintIsPinned(t *testing.T) {
	request, err := sampleOperation.Decode(map[string]any{
		"name": "/x", "mode": "0755", "wait": "1s", "files": map[string]any{"image": "a"}, "labels": map[string]any{"k": "v"},
	})
	if err != nil {
		t.Fatal(err)
	}
	// The SHA-256 of this line:
	// ["sample",{"files":[{"image":"a"}],"labels":{"k":"v"},"mode":493,"name":"/x","wait":1000000000}]
	const want = "054cb463eaae397bf0515ba16a990b3cd9ac7371badbc76af50d23f22f63ba06"
	if got, err := request.Fingerprint(); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestCanonicalIgnoresGoNamesAndDefaults(t *testing.T) {
	type before struct {
		Name    string   `arg:"name"`
		Command []string `arg:"command"`
		Check   bool     `arg:"check" default:"true"`
	}
	type moved struct {
		Words []string `arg:"command"`
	}
	type after struct {
		moved
		Verify bool          `arg:"check" default:"true"`
		Label  string        `arg:"name"`
		Grace  time.Duration `arg:"grace" default:"2s"`
		Codes  []int         `arg:"codes" default:"0"`
		Login  string        `arg:"login" json:"-" default:"x"`
	}
	raw := map[string]any{"name": "a", "command": []any{}, "check": false}
	want := map[string]any{"name": "a", "command": []any{}, "check": false}
	for _, args := range []any{&before{}, &after{}} {
		if err := DecodeValue(raw, args); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, Canonical(args)); diff != "" {
			t.Errorf("%T:\n%s", args, diff)
		}
	}
}

func TestAWideArgumentIsRefused(t *testing.T) {
	if _, err := decodeOne("override", map[string]any{"a": make([]any, 10_001)}); CodeOf(err) != LimitExceeded {
		t.Errorf("got %v", err)
	}
}

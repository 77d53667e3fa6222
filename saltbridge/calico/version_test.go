package calico

import (
	"slices"
	"testing"
)

func TestParseVersion(t *testing.T) {
	for text, want := range map[string]Version{
		"v2.6.5": {2, 6, 5}, " 3.30 ": {3, 30}, "v3.1.3-12-gabc": {3, 1, 3}, "6.1.0-18-amd64": {6, 1, 0},
		"5.15.167.4-microsoft": {5, 15, 167}, "": nil, "master": nil, "unknown (3)": nil, "12345678901": nil,
	} {
		if got, err := ParseVersion(text); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	if (Version{2, 6, 12}).Before(Version{2, 6, 5}) || !(Version{2, 6}).Before(Version{2, 6, 5}) {
		t.Error("want 2.6 < 2.6.5 < 2.6.12")
	}
	if (Version{3, 30, 3}).In(Version{3, 3}) || !(Version{3, 30, 3}).In(Version{3, 30}) {
		t.Error("want 3.30.3 in 3.30, and not in 3.3")
	}
}

func FuzzParseVersion(f *testing.F) {
	f.Add("v3.30.3-0.dev")
	f.Fuzz(func(t *testing.T, text string) {
		if version, err := ParseVersion(text); err == nil && (!version.In(version) || version.Before(version)) {
			t.Errorf("%v differs from itself", version)
		}
	})
}

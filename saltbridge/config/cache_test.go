package config

import "testing"

var sizes = map[string]Size{
	"0": 0, "1000000": 1e6, "10GiB": 10 << 30, "10G": 10 << 30, "' 500 mi '": 500 << 20, "1.5k": 1536, "2GB": 2e9, "1.0e+9": 1e9, "7B": 7,
}

func TestCacheSize(t *testing.T) {
	for text, want := range sizes {
		if config, err := Parse("cache_size: " + text); err != nil || config.CacheSize != want {
			t.Errorf("%s: got %v, %v; want %d", text, config, err, want)
		}
	}
	for _, text := range []string{"-1", "lots", "10X", "[1]", "99999999999T", "true"} {
		if _, err := Parse("cache_size: " + text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func FuzzSize(f *testing.F) {
	for text := range sizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size Size
		if size.DecodeArg(text) == nil && size < 0 {
			t.Fatalf("%q gave %d", text, size)
		}
	})
}

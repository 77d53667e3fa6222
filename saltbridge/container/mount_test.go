package container

import (
	"path"
	"strings"
	"testing"
)

func TestParseMount(t *testing.T) {
	for text, want := range map[string]Mount{
		"/a":                  {Source: "/a", Target: "/a"},
		"/:/rootfs/":          {Source: "/", Target: "/rootfs"},
		"\ufeff /a/ : /b\r\n": {Source: "/a", Target: "/b"},
		"/a b:/c,d:rw":        {Source: "/a b", Target: "/c,d"},
		"/a:/b:O":             {Source: "/a", Target: "/b", Label: "O"},
		"/a:/b:ro, Z,rslave":  {Source: "/a", Target: "/b", ReadOnly: true, Label: "Z", Propagation: "rslave"},
	} {
		if got, err := ParseMount(text); err != nil || got != want {
			t.Errorf("ParseMount(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestParseMountNamesTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"":               "src must be an absolute path",
		"data:/data":     "src must be an absolute path",
		"/a:ro":          `dest must be an absolute path, not "ro"`,
		"/a::ro":         "dest must be an absolute path",
		"/":              "dest cannot be /",
		"/a:/b:ro:z":     "more than two colons",
		"/a:/b:readonly": `"readonly" is not one of`,
		"/a:/b:ro,rw":    "ro and rw exclude each other",
		"/a\x00":         "NUL",
	} {
		if _, err := ParseMount(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseMount(%q) fails with %v; want %q", text, err, want)
		}
	}
}

func FuzzParseDevice(f *testing.F) {
	for _, seed := range []string{"/dev/a", "/dev/a:r", "/dev/a:/dev/b:rwm", "::", "r"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		device, err := ParseDevice(text)
		if err != nil {
			return
		}
		if again, err := ParseDevice(device.Source + ":" + device.Target + ":" + device.Access); err != nil || again != device {
			t.Errorf("%q gave %+v, and then %+v, %v", text, device, again, err)
		}
	})
}

func FuzzParseMount(f *testing.F) {
	for _, seed := range []string{"/a", "/a:/b", "/a:/b:ro,z,rshared", "/a /:/..", "::"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		mount, err := ParseMount(text)
		if err != nil {
			return
		}
		if !path.IsAbs(mount.Source) || !path.IsAbs(mount.Target) {
			t.Fatalf("%q gave the relative %+v", text, mount)
		}
		if again, err := ParseMount(mount.String()); err != nil || again != mount {
			t.Fatalf("%q gave %+v, which reads back as %+v, %v", text, mount, again, err)
		}
	})
}

package running

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

type rawMap = map[string]any

func TestEachFormOfBinds(t *testing.T) {
	for _, c := range []struct {
		value any
		want  string
	}{
		{"/a", "/a:/a:rw"},
		{"/a:/b,c:ro,z", "/a:/b,c:ro,z"},
		{"/a:/b:ro,/c:/d", "/a:/b:ro /c:/d:rw"},
		{"/a:/b:ro,Z, data:/d:nocopy,cached", "/a:/b:ro,Z data:/d:rw,nocopy"},
		{"/a:/b,data:/d", "/a:/b:rw data:/d:rw"},
		{[]any{"/a,/b:/c", rawMap{"/d": "/e"}}, "/a,/b:/c:rw /d:/e:rw"},
		{rawMap{"/a": rawMap{"bind": "/b", "ro": true}, "data": rawMap{"bind": "/d", "ro": false}}, "/a:/b:ro data:/d:rw"},
		{rawMap{"/a": rawMap{"bind": "/b", "mode": "ro,z", "propagation": "rslave"}}, "/a:/b:ro,z,rslave"},
		{rawMap{"/a": rawMap{"bind": "/b", "ro": "true"}}, "/a:/b:ro"},
		{rawMap{}, ""},
	} {
		var binds Binds
		err := binds.DecodeArg(c.value)
		var got []string
		for _, bind := range binds {
			got = append(got, bind.String())
		}
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%v gave %q, %v; want %q", c.value, got, err, c.want)
		}
	}
}

func TestEachFormOfUlimits(t *testing.T) {
	want := ulimitsArg{{Name: "core", Soft: -1, Hard: -1}, {Name: "nofile", Soft: 10, Hard: 20}}
	for _, value := range []any{
		"nofile=10:20, core=-1",
		[]any{"core=unlimited", "nofile=10:20"},
		[]any{rawMap{"Name": "nofile", "Soft": int64(10), "Hard": int64(20)}, "core=-1:-1"},
		rawMap{"nofile": rawMap{"soft": int64(10), "hard": "20"}, "core": int64(-1)},
	} {
		var got ulimitsArg
		if err := got.DecodeArg(value); err != nil || !slices.Equal(got, want) {
			t.Errorf("%v gave %v, %v", value, got, err)
		}
	}
}

func TestEachLineOfTextIsAPair(t *testing.T) {
	var args ContainerArgs
	err := op.DecodeValue(rawMap{"sysctls": "# why\r\na.b = 1\r\n\r\nc.d=2 3\r\n", "tmpfs": "/a\n/b=rw,size=1m"}, &args)
	if err != nil || !maps.Equal(args.Sysctls, arg.Pairs{"a.b": "1", "c.d": "2 3"}) || !maps.Equal(args.Tmpfs, arg.Tmpfs{"/a": "", "/b": "rw,size=1m"}) {
		t.Errorf("got %q and %q, %v", args.Sysctls, args.Tmpfs, err)
	}
}

func TestContainerArgumentsNameTheFault(t *testing.T) {
	for want, args := range map[string]rawMap{
		"src must be an absolute path": {"binds": "./data:/data"},
		"dest must be an absolute":     {"binds": "data"},
		"either ro or mode":            {"binds": rawMap{"/a": rawMap{"bind": "/b", "ro": true, "mode": "rw"}}},
		"the bind of /a":               {"binds": rawMap{"/a": rawMap{"ro": true}}},
		`"readonly"`:                   {"binds": rawMap{"/a": rawMap{"bind": "/b", "readonly": true}}},
		"nocopy (for a volume)":        {"binds": "/a:/b:nocopy"},
		"invalid ulimit type":          {"ulimits": "files=1"},
		"less than or equal":           {"ulimits": "nofile=2:1"},
		"given twice":                  {"ulimits": "nofile=1,nofile=2"},
		"only -1":                      {"ulimits": "nofile=-2"},
		"from 0.01":                    {"cpus": -1.0},
		"at least 256k":                {"log_limit": "1k"},
		"need collect":                 {"collect_user": "root"},
		"a part of /out is gone":       {"collect": "/out:/a", "tmpfs": "/out/tmp"},
		"in both":                      {"environment": "A=1", "secret_environment": rawMap{"A": "2"}},
	} {
		args["name"], args["image"] = "a", "b"
		if err := op.DecodeValue(args, &RunArgs{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, want %q", args, err, want)
		}
	}
}

func TestWhatWasPrivateStaysPrivate(t *testing.T) {
	// Modes are those of the directory, of a directory in it, and of a file in that.
	for name, c := range map[string]struct {
		above        uint32
		inside, want [3]uint32
		present      []os.FileMode
	}{
		"open to all":               {inside: [3]uint32{0o1777, 0o755, 0o644}, want: [3]uint32{0o755, 0o755, 0o644}},
		"a new directory":           {inside: [3]uint32{0o700, 0o755, 0o644}, want: [3]uint32{0o700, 0o755, 0o644}},
		"an open directory":         {inside: [3]uint32{0o700, 0o755, 0o644}, present: []os.FileMode{0o755}, want: [3]uint32{0o700, 0o700, 0o644}},
		"open all the way":          {inside: [3]uint32{0o700, 0o755, 0o644}, present: []os.FileMode{0o755, 0o755}, want: [3]uint32{0o700, 0o700, 0o600}},
		"open to the host's group":  {inside: [3]uint32{0o700, 0o755, 0o644}, present: []os.FileMode{0o750}, want: [3]uint32{0o700, 0o700, 0o644}},
		"shared with a group":       {inside: [3]uint32{0o755, 0o750, 0o644}, present: []os.FileMode{0o755, 0o755}, want: [3]uint32{0o755, 0o750, 0o640}},
		"below a private directory": {above: 0o077, inside: [3]uint32{0o755, 0o755, 0o644}, want: [3]uint32{0o700, 0o755, 0o644}},
	} {
		destination := filepath.Join(t.TempDir(), "out")
		for i, mode := range c.present {
			dir := filepath.Join(destination, strings.Repeat("sub", i))
			if os.Mkdir(dir, mode) != nil || os.Chmod(dir, mode) != nil {
				t.Fatal("cannot make", dir)
			}
		}
		gathered := &container.Gathered{Entries: []image.Entry{
			{Path: ".", Type: image.Dir, Mode: c.inside[0]},
			{Path: "sub", Type: image.Dir, Mode: c.inside[1]},
			{Path: "sub/key", Type: image.File, Mode: c.inside[2]},
		}}
		entries := CollectStyle{}.entries(gathered, nil, destination, c.above)
		if got := [3]uint32{entries[0].Mode, entries[1].Mode, entries[2].Mode}; got != c.want {
			t.Errorf("%s: got %o, want %o", name, got, c.want)
		}
	}
}

package systemd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestUnreadFiles(t *testing.T) {
	for name, c := range map[string]struct {
		// The first of read is the unit file. Those in unread are on disk too.
		read, unread string
		want         bool
	}{
		"all read":             {"lib/a-b@.service etc/a-b@1.service.d/x.conf", "", false},
		"hidden unit file":     {"etc/a-b@.service", "lib/a-b@.service", false},
		"overriding file":      {"lib/a-b@.service", "etc/a-b@.service", true},
		"the instance's own":   {"etc/a-b@.service", "lib/a-b@1.service", true},
		"new drop-in":          {"lib/a-b@.service", "etc/a-b@.service.d/x.conf", true},
		"overriding drop-in":   {"lib/a-b@.service lib/a-b@1.service.d/x.conf", "etc/a-b@1.service.d/x.conf", true},
		"hidden drop-in":       {"lib/a-b@.service etc/a-b@1.service.d/x.conf", "lib/a-b@1.service.d/x.conf", false},
		"hidden by a family's": {"lib/a-b@.service etc/a-.service.d/x.conf", "lib/a-b@1.service.d/x.conf", false},
		"not drop-ins":         {"lib/a-b@.service", "etc/a-b@1.service.d/.x.conf etc/a-b@1.service.d/x.conf~", false},
	} {
		root := t.TempDir()
		create := func(names string) (paths []string) {
			for file := range strings.FieldsSeq(names) {
				path := filepath.Join(root, file)
				must(t, os.MkdirAll(filepath.Dir(path), 0o700))
				must(t, os.WriteFile(path, nil, 0o600))
				paths = append(paths, path)
			}
			return paths
		}
		read := create(c.read)
		create(c.unread)
		s, dirs := Status{Unit: "a-b@1.service", File: read[0], DropIns: read[1:]}, []string{root + "/etc", root + "/lib"}
		if got := s.hasUnreadFile(dirs) || s.hasUnreadDropIn(dirs); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

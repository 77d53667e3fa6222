package guard

import (
	"os"
	"path/filepath"
	"testing"
)

func TestPackagesOwnTheirFilesUnderEitherName(t *testing.T) {
	if _, err := os.Stat("/var/lib/dpkg/info/coreutils.list"); err != nil {
		t.Skip("needs dpkg")
	}
	ls, err := filepath.EvalSymlinks("/bin/ls")
	if err != nil {
		t.Fatal(err)
	}
	var packages Packages
	for path, want := range map[string]bool{ls: true, "/usr/bin/env": true, "/usr/bin/calicoctl": false, "/opt/bin/ls": false} {
		if got, err := packages.Own(t.Context(), path); got != want || err != nil {
			t.Errorf("%s: got %v, %v", path, got, err)
		}
	}
}

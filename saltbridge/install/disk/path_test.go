package disk

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOlderKernelsFollowNoLinkEither(t *testing.T) {
	root := t.TempDir()
	must(t, errors.Join(os.MkdirAll(root+"/real/sub", 0o755), os.Symlink("real", root+"/link")))
	fd, err := walkToDir(root + "/real/sub")
	must(t, errors.Join(err, unix.Close(fd)))
	if _, err := walkToDir(root + "/link/sub"); !IsAbsent(err) {
		t.Fatalf("got %v", err)
	}
}

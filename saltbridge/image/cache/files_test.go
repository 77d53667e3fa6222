package cache

import (
	"bytes"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"saltbridge/saltbridge/testkit"
)

// holding returns a lease on a new cache that has the contents, and their SHA-256s.
func holding(t *testing.T, contents ...[]byte) (lease *Lease, sums []string) {
	c := &Cache{Dir: t.TempDir(), Limit: 1 << 30, Log: slog.Default()}
	testkit.Check(t, c.Prepare())
	lease = c.NewLease()
	t.Cleanup(lease.Release)
	batch := lease.NewBatch()
	for _, content := range contents {
		sums = append(sums, testkit.Must(batch.Add(bytes.NewReader(content), int64(len(content)))))
	}
	testkit.Check(t, batch.Commit(t.Context()))
	return lease, sums
}

func TestEachOfManyFilesIsCheckedAndMarkedAsUsed(t *testing.T) {
	var contents [][]byte
	for i := range leastShare + 2 {
		contents = append(contents, []byte(strconv.Itoa(i)))
	}
	lease, sums := holding(t, contents...)
	c, last := lease.cache, len(sums)-1

	// A file whose stamp is lost, as after a copy of the state folder, is still good.
	testkit.Check(t, os.Remove(c.stampPath(sums[0])))
	before := time.Now()
	if missing := testkit.Must(lease.UseFiles("a listing", sums)); len(missing) > 0 {
		t.Fatalf("the files %d count as missing", missing)
	}
	for i, sum := range sums {
		if testkit.Must(os.Lstat(c.stampPath(sum))).ModTime().Before(before) {
			t.Fatalf("file %d is not marked as used", i)
		}
	}
	// These lie on both sides of the border between two threads' shares.
	damaged := []int{0, leastShare - 1, leastShare, last}
	for _, i := range damaged {
		testkit.Check(t, os.WriteFile(c.Path(FilesDir, sums[i]), []byte("damaged"), 0o600))
	}
	if missing := c.Missing(sums); !slices.Equal(missing, damaged) {
		t.Errorf("the missing files are %d, want %d", missing, damaged)
	}
}

func TestALargeFileTakesNoMoreRoomThanItsSize(t *testing.T) {
	content := bytes.Repeat([]byte("x"), syncStep+writebackStep/2)
	lease, sums := holding(t, content)
	path := lease.cache.Path(FilesDir, sums[0])
	room := testkit.Must(os.Stat(path)).Sys().(*syscall.Stat_t).Blocks * 512
	if !bytes.Equal(testkit.Must(os.ReadFile(path)), content) || room > int64(len(content))+writebackStep/4 {
		t.Fatalf("%d bytes take %d, or were not stored as they are", len(content), room)
	}
}

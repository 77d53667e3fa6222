package statedir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestOnlyRecordsThatAreOldAndPastTheBoundGo(t *testing.T) {
	dir := t.TempDir()
	for name, days := range map[string]time.Duration{"new": 0, "recent": 80, "old": 100, "older": 200, "used": 300} {
		path, then := filepath.Join(dir, name), time.Now().Add(-days*24*time.Hour)
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(path, then, then); err != nil {
			t.Fatal(err)
		}
	}
	NoteUse(filepath.Join(dir, "used"))
	for _, step := range []struct {
		keep int
		want string
	}{{5, "new old older recent used"}, {4, "new old recent used"}, {1, "new recent used"}} {
		DropUnused(dir, step.keep)
		entries, err := os.ReadDir(dir)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		if got := strings.Join(names, " "); got != step.want || err != nil {
			t.Errorf("keeping %d left %q (%v), want %q", step.keep, got, err, step.want)
		}
	}
}

package migration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestStartsThatKeepFailingLeaveABoundedNumberOfBackups(t *testing.T) {
	const attempts = 2 * plentyOfBackups
	for _, c := range []struct {
		owned bool
		phase Phase
		want  int
	}{{true, Aborted, plentyOfBackups}, {false, Aborted, attempts}, {true, Completed, attempts}} {
		m := &Migration{}
		m.BackupDir, m.OwnsBackupDir = t.TempDir(), c.owned
		var earlier Record
		for attempt := range attempts {
			path := filepath.Join(m.BackupDir, fmt.Sprintf("v2-%02d.json", attempt))
			if err := os.WriteFile(path, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			m.dropSuperseded(earlier)
			earlier = Record{Phase: c.phase, Backup: path}
		}
		left, err := os.ReadDir(m.BackupDir)
		if err != nil || len(left) != c.want || left[0].Name() != "v2-00.json" || left[len(left)-1].Name() != filepath.Base(earlier.Backup) {
			t.Errorf("%+v left %v (%v)", c, left, err)
		}
	}
}

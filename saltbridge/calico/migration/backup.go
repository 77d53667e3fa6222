package migration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/durable"
)

const (
	backupFormat = 1
	// plentyOfBackups is how many a folder holds before an attempt's backup replaces that of an aborted one.
	plentyOfBackups = 10
)

// backup is every key of Calico 2. Directories are listed only when empty.
type backup struct {
	Format      int               `json:"format"`
	Time        time.Time         `json:"time"`
	Keys        map[string]string `json:"keys"`
	Directories []string          `json:"directories,omitempty"`
}

func newBackup(root datastore.Entry) *backup {
	b := &backup{Format: backupFormat, Time: time.Now().UTC().Truncate(time.Second), Keys: map[string]string{}}
	b.add(root)
	return b
}

func (b *backup) add(entry datastore.Entry) {
	switch {
	case !entry.Dir:
		b.Keys[entry.Key] = entry.Value
	case len(entry.Nodes) == 0:
		b.Directories = append(b.Directories, entry.Key)
	}
	for _, child := range entry.Nodes {
		b.add(child)
	}
}

// saveV2 writes a new file, so that no attempt replaces an earlier one's.
func (m *Migration) saveV2(ctx context.Context) (string, error) {
	m.Progress("saving Calico's v2 keys")
	root, err := m.v2.Get(ctx, "/calico")
	if err != nil {
		return "", fmt.Errorf("cannot save Calico's v2 keys: %w", err)
	}
	saved := newBackup(root)
	path := filepath.Join(m.BackupDir, fmt.Sprintf("v2-%s-%s.json", saved.Time.Format("20060102T150405Z"), m.Attempt))
	if err := durable.WriteJSON(path, saved); err != nil {
		return "", fmt.Errorf("cannot save Calico's v2 keys: %w", err)
	}
	return path, nil
}

// dropSuperseded keeps a start that fails at each highstate from filling the disk. Only
// the backup that the cluster's record named goes, since the others may be other clusters'.
func (m *Migration) dropSuperseded(earlier Record) {
	if !m.OwnsBackupDir || earlier.Phase != Aborted || earlier.BackupHost != m.Host {
		return
	}
	// The record's path comes from etcd, so only a name in the folder is taken from it.
	backups, _ := os.ReadDir(m.BackupDir)
	for _, file := range backups {
		if path := filepath.Join(m.BackupDir, file.Name()); path == earlier.Backup && len(backups) > plentyOfBackups {
			if err := os.Remove(path); err != nil {
				m.Warnings = append(m.Warnings, fmt.Sprintf("The backup of an aborted start stays: %v.", err))
			}
		}
	}
}

package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/scalar"
)

// stampLayout follows the name of an earlier snapshot, and sorts by time.
const stampLayout = "20060102T150405.000Z"

// Backup is a path that holds the newest snapshot, with earlier ones beside it.
type Backup struct {
	Path string
	// MaxAge is how long a snapshot stays good; with zero, none does.
	MaxAge time.Duration
	// Keep is how many snapshots stay, the newest included. With zero, the
	// newest replaces the last and no other file is touched.
	Keep int
}

// BackupPlan is what it takes to bring a Backup up to date.
type BackupPlan struct {
	Backup
	// Why says why a new snapshot is needed. It is empty if Present is good.
	Why     string
	Present Snapshot
	Taken   time.Time
	// KeptAs is the name under which the present snapshot stays, if it does.
	KeptAs string
	// Removed are the earlier snapshots that go.
	Removed []string
}

// Plan only inspects.
func (b Backup) Plan() (*BackupPlan, error) {
	plan := &BackupPlan{Backup: b}
	whole, err := plan.inspectPresent()
	if err != nil || b.Keep == 0 {
		return plan, err
	}
	earlier := b.earlier()
	if plan.Why != "" && whole && b.Keep > 1 {
		plan.KeptAs = b.Path + "." + plan.Taken.UTC().Format(stampLayout)
		// It is there already if an attempt died after keeping it.
		earlier = append(slices.DeleteFunc(earlier, func(path string) bool { return path == plan.KeptAs }), plan.KeptAs)
	}
	plan.Removed = earlier[:max(0, len(earlier)-(b.Keep-1))]
	return plan, nil
}

// inspectPresent reports whether the path holds a whole snapshot.
func (p *BackupPlan) inspectPresent() (whole bool, err error) {
	if folder := filepath.Dir(p.Path); strings.HasSuffix(folder, "/member/snap") || strings.HasSuffix(folder, "/member/wal") {
		return false, fmt.Errorf("%w %s: it is among etcd's own data; name a file elsewhere", ErrInvalid, p.Path)
	}
	info, err := os.Lstat(p.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		p.Why = "there is none"
		return false, nil
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, fmt.Errorf("%w %s: it is a folder, a link or a device; name the snapshot's file", ErrInvalid, p.Path)
	}
	file, err := os.Open(p.Path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	p.Taken = info.ModTime()
	p.Present, err = verify(file)
	switch age := time.Since(p.Taken); {
	case errors.Is(err, ErrCorrupt) && !isDatabase(file):
		return false, fmt.Errorf("%w %s: it is not a snapshot of etcd; move it away, or name another file", ErrInvalid, p.Path)
	case errors.Is(err, ErrCorrupt):
		p.Why = "the last one is damaged"
		return false, nil
	case err != nil:
		return false, err
	case p.MaxAge == 0:
		p.Why = "a new one was asked for"
	case age > p.MaxAge || age < -time.Minute:
		p.Why = "the last one is not from the past " + scalar.FormatDuration(p.MaxAge)
	case info.Mode().Perm() != 0o600:
		p.Why = fmt.Sprintf("the last one has the mode %04o", info.Mode().Perm())
	}
	return true, nil
}

// isDatabase reports whether a file is empty, or starts as a database of etcd does.
func isDatabase(file *os.File) bool {
	const magicOffset, magic = 16, "\xed\xda\x0c\xed"
	start := make([]byte, magicOffset+len(magic))
	size, _ := file.ReadAt(start, 0)
	return size == 0 || string(start[magicOffset:]) == magic
}

// earlier lists the kept snapshots, the oldest first.
func (b Backup) earlier() (paths []string) {
	entries, _ := os.ReadDir(filepath.Dir(b.Path)) // The folder may not be there yet.
	for _, entry := range entries {
		stamp, ours := strings.CutPrefix(entry.Name(), filepath.Base(b.Path)+".")
		if _, err := time.Parse(stampLayout, stamp); ours && err == nil && entry.Type().IsRegular() {
			paths = append(paths, b.Path+"."+stamp)
		}
	}
	return paths
}

// Take puts a new snapshot at the path, atomically, once it is verified.
func (p *BackupPlan) Take(ctx context.Context, target Target, sources []Member, progress func(done, total int64)) (Snapshot, error) {
	if err := errors.Join(durable.MkdirAll(filepath.Dir(p.Path)), p.RemovePartial()); err != nil {
		return Snapshot{}, err
	}
	file, err := os.OpenFile(p.partial(), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Snapshot{}, err
	}
	defer os.Remove(p.partial())
	defer file.Close()
	snapshot, err := target.download(ctx, sources, file, progress)
	if err != nil {
		return Snapshot{}, err
	}
	if p.KeptAs != "" {
		// A link, so that the path is never without a snapshot.
		if err := errors.Join(durable.Remove(p.KeptAs), os.Chmod(p.Path, 0o600), os.Link(p.Path, p.KeptAs)); err != nil {
			return Snapshot{}, err
		}
	}
	if err := os.Rename(p.partial(), p.Path); err != nil {
		return Snapshot{}, err
	}
	return snapshot, durable.Sync(filepath.Dir(p.Path))
}

// Prune removes the earlier snapshots that are too many, and returns those that went.
func (p *BackupPlan) Prune() (removed []string, err error) {
	for _, path := range p.Removed {
		if err := durable.Remove(path); err != nil {
			return removed, err
		}
		removed = append(removed, path)
	}
	return removed, nil
}

// RemovePartial clears what an attempt that died has left.
func (b Backup) RemovePartial() error { return durable.Remove(b.partial()) }

func (b Backup) partial() string {
	return filepath.Join(filepath.Dir(b.Path), "."+filepath.Base(b.Path)+".partial")
}

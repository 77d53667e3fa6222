package journal

import (
	"context"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"

	"golang.org/x/sys/unix"
)

// Originals and the records of releases wait in the transaction's folder, as
// ledgers do, and the commit puts them in force. Each is named by storePrefix
// and its path in the installer's folder, with a plus for each slash.
const storePrefix = "store+"

func (t *Transaction) storePath(elements ...string) string {
	return t.path(storePrefix + strings.Join(elements, "+"))
}

// stageStore runs before any rename, while both old and new files can be read.
func (t *Transaction) stageStore(ctx context.Context, records *Records) error {
	copies := 0
	for _, release := range records.Releases {
		copies += len(release.Contents)
	}
	batch := t.disk.NewBatch(min(copies, len(t.steps)), t.path(""))
	defer batch.Close()
	if err := t.stageOriginals(ctx, records); err != nil {
		return err
	}
	if err := t.stageRescued(ctx, records); err != nil {
		return err
	}
	staged := map[string]string{}
	for i := range t.steps {
		if len(records.Releases) > 0 && t.steps[i].New.Is(disk.File) {
			staged[t.steps[i].New.SHA256] = t.stagedPath(i)
		}
	}
	for _, release := range records.Releases {
		if err := t.stageRelease(ctx, release, staged); err != nil {
			return err
		}
	}
	paths, err := t.pathsWithPrefix(storePrefix)
	return errors.Join(err, batch.Sync(paths...))
}

// stageRelease copies each file when it joins the release, since it may be
// edited or removed before the next revision replaces it.
func (t *Transaction) stageRelease(ctx context.Context, release *history.Release, staged map[string]string) error {
	folder := filepath.Base(release.Dir)
	for _, sum := range slices.Sorted(maps.Keys(release.Contents)) {
		source := staged[sum]
		if source == "" {
			source = release.Contents[sum]
		}
		kept, err := disk.Lstat(filepath.Join(release.Dir, sum))
		if err == nil && kept == nil {
			err = t.stageCopy(ctx, source, &disk.State{SHA256: sum}, releasesDir, folder, sum)
		}
		if err != nil {
			return err
		}
	}
	if !release.Changed {
		return nil
	}
	return release.Write(t.disk, func(name string) string { return t.storePath(releasesDir, folder, name) })
}

// stageCopy skips a source that does not hold the wanted content. Whoever needs
// the copy then says that it is missing.
func (t *Transaction) stageCopy(ctx context.Context, from string, want *disk.State, to ...string) error {
	source, err := disk.Open(from, unix.O_RDONLY)
	if err != nil {
		return disk.IgnoreAbsent(err)
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := t.disk.Create(t.storePath(to...))
	if err != nil {
		return err
	}
	defer file.Close()
	var reader io.Reader = source
	if !strings.Contains(from, TemporaryPrefix+t.ID) {
		reader = struct{ io.Reader }{source} // Fill hashes anything but a bare file
	}
	err = t.disk.Fill(ctx, file, reader, &disk.State{SHA256: want.SHA256, Size: info.Size()}, func(int64) {})
	if errors.Is(err, fault.Corrupt) {
		return t.disk.Remove(file.Name())
	}
	return err
}

func (t *Transaction) pathsWithPrefix(prefix string) (paths []string, err error) {
	names, err := disk.List(t.path(""))
	for _, name := range slices.Sorted(slices.Values(names)) {
		if strings.HasPrefix(name, prefix) {
			paths = append(paths, t.path(name))
		}
	}
	return paths, err
}

// activateStore moves a release's record last, since its name sorts after those of its files.
func (t *Transaction) activateStore() error {
	paths, err := t.pathsWithPrefix(storePrefix)
	if err != nil {
		return err
	}
	dirs := map[string]bool{}
	for _, staged := range paths {
		path := t.store.path(strings.Split(strings.TrimPrefix(filepath.Base(staged), storePrefix), "+")...)
		dir := filepath.Dir(path)
		if !dirs[dir] {
			if err := t.store.makeFolder(dir); err != nil {
				return err
			}
			dirs[dir] = true
		}
		if filepath.Base(path) == history.RecordFile {
			err = t.activateRecord(staged, path)
		} else {
			err = t.disk.Replace(staged, path)
		}
		if err != nil {
			return err
		}
	}
	return t.disk.SyncRemaining(slices.Sorted(maps.Keys(dirs)))
}

// activateRecord frees what the release then has no use for. If a crash comes
// in between, the release's next change or a prune does that.
func (t *Transaction) activateRecord(staged, path string) error {
	dir := filepath.Dir(path)
	if err := t.disk.Sync(dir); err != nil {
		return err
	}
	if err := errors.Join(t.activateLedger(staged, path), t.disk.Sync(dir)); err != nil {
		return err
	}
	release, err := history.Read(dir)
	if err != nil {
		return err
	}
	return t.store.sweepRelease(release)
}

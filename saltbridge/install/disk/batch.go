package disk

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// leastBatch is how many files it takes for one sync of their filesystem to be worth it.
	leastBatch = 64
	// unwrittenPerFile is about how much a disk writes in the time of one small
	// file's sync. With more waiting than that, other programs' data would cost
	// more time than the batch saves.
	unwrittenPerFile = 128 << 10
)

// wholeSyncers are the filesystems whose syncfs is as good as a sync of each file.
var wholeSyncers = []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC}

// Batch makes many new files durable. Where it can, it syncs their filesystems
// once, and otherwise each file.
type Batch struct {
	disk *Writer
	// filesystems has a directory on each. They are opened before the first write,
	// since syncfs reports the failures from then on.
	filesystems []*os.File
	syncing     errgroup.Group
}

// NewBatch is for that many files, which are yet to be written at or below the directories.
func (d *Writer) NewBatch(count int, dirs ...string) *Batch {
	b := &Batch{disk: d}
	if count < leastBatch || !syncfsReportsErrors() || unwrittenBytes() > int64(count)*unwrittenPerFile {
		return b
	}
	devices := map[uint64]bool{}
	for _, dir := range dirs {
		if !b.add(dir, devices) {
			b.Close()
			break
		}
	}
	return b
}

func (b *Batch) add(path string, devices map[uint64]bool) bool {
	stat, _ := Lstat(path)
	if stat == nil || devices[stat.Dev] {
		return stat != nil
	}
	dir, err := Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	devices[stat.Dev], b.filesystems = true, append(b.filesystems, dir)
	var filesystem unix.Statfs_t
	return unix.Fstatfs(int(dir.Fd()), &filesystem) == nil && slices.Contains(wholeSyncers, uint32(filesystem.Type))
}

// IsWhole is true when Sync covers every file, also those that it is not given.
func (b *Batch) IsWhole() bool { return len(b.filesystems) > 0 }

// syncFile makes a file durable, unless Sync will.
func (b *Batch) syncFile(file *os.File) error {
	if b.IsWhole() {
		return nil
	}
	return b.disk.SyncFile(file)
}

// SetAttributesAt is that of Writer, and leaves the sync to the batch.
func (b *Batch) SetAttributesAt(path string, state *State) error {
	return b.disk.setAttributesAt(path, state, b.syncFile)
}

// Sync makes the paths durable.
func (b *Batch) Sync(paths ...string) error {
	if !b.IsWhole() {
		return b.disk.Sync(paths...)
	}
	for _, dir := range b.filesystems {
		if err := b.disk.do("sync all of", dir.Name(), func() error { return unix.Syncfs(int(dir.Fd())) }); err != nil {
			return err
		}
		// Without a journal, ext4 writes its last blocks after it has flushed the disk's cache.
		if err := b.disk.SyncFile(dir); err != nil {
			return err
		}
	}
	return nil
}

// StartSync begins a Sync of no further paths.
func (b *Batch) StartSync() { b.syncing.Go(func() error { return b.Sync() }) }

// Wait returns the outcome of StartSync.
func (b *Batch) Wait() error { return b.syncing.Wait() }

// Close begins no sync.
func (b *Batch) Close() {
	_ = b.Wait() // whoever needs the files has asked
	for _, dir := range b.filesystems {
		_ = dir.Close()
	}
	b.filesystems = nil
}

// syncfsReportsErrors is true from Linux 5.8 on.
func syncfsReportsErrors() bool {
	var system unix.Utsname
	var major, minor int
	if unix.Uname(&system) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	}
	return major > 5 || major == 5 && minor >= 8
}

// unwrittenBytes is what waits to be written on the whole host, if it says.
func unwrittenBytes() int64 {
	text, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(text), "\nDirty:")
	var kibibytes int64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

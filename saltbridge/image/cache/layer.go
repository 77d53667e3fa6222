package cache

import (
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// OpenLayer opens a layer as it was downloaded, and marks it as used. The caller checks its digest.
func (c *Cache) OpenLayer(name string) (*os.File, error) {
	file, err := os.Open(c.Path(BlobsDir, name))
	switch {
	case err != nil:
	case isMissing(c.stampPath(name)):
		Touch(file.Name())
	default:
		Touch(c.stampPath(name))
	}
	return file, err
}

// DropLayer removes a damaged layer. A good copy would replace it anyway.
func (c *Cache) DropLayer(name string) { _ = c.evict(cached{dir: BlobsDir, name: name}) }

// Download is a layer on its way into the cache.
type Download struct {
	cache *Cache
	file  *os.File
	// written and started are the offsets up to which it has been written, and sent to the disk.
	written, started int64
	willSync         atomic.Bool
}

// NewDownload starts a download, which the caller discards in the end.
func (l *Lease) NewDownload() (*Download, error) {
	file, err := l.CreateTemp()
	return &Download{cache: l.cache, file: file}, err
}

// ExpectSync sets the disk to work now, so that NotePacked has little to wait
// for. It may be called during a Write.
func (d *Download) ExpectSync() { d.willSync.Store(true) }

func (d *Download) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	if d.written += int64(n); d.willSync.Load() && d.written-d.started >= writebackStep {
		_ = unix.SyncFileRange(int(d.file.Fd()), d.started, d.written-d.started, unix.SYNC_FILE_RANGE_WRITE) // the sync reports errors
		d.started = d.written
	}
	return n, err
}

// Keep puts the layer into the cache. It does not wait for the disk: a layer is
// checked on every read, so a crash can only cost a download.
func (d *Download) Keep(name string) error {
	if err := d.file.Close(); err != nil {
		return err
	}
	return os.Rename(d.file.Name(), d.cache.Path(BlobsDir, name))
}

// Discard frees the disk, unless the layer was kept.
func (d *Download) Discard() {
	_ = d.file.Close()
	_ = os.Remove(d.file.Name()) // or else it goes with the lease
}

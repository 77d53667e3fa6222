package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
)

// damage remembers who sent each blob, so that a server whose copy proves
// damaged is not asked for that blob again.
type damage struct {
	mu         sync.Mutex
	blobs      map[digest.Digest]*blobHistory
	rejections int
}

type blobHistory struct {
	// senders has an entry for each response that made up the last download.
	senders []*server
	// restarted is set once a resumed download has been given a second chance.
	restarted bool
	// ranged says that the last download used ranges, and rangesFailed that one
	// which did was damaged.
	ranged, rangesFailed bool
	damaged              map[*server]failure
}

// of needs the lock.
func (d *damage) of(blob digest.Digest) *blobHistory {
	if d.blobs == nil {
		d.blobs = map[digest.Digest]*blobHistory{}
	}
	if d.blobs[blob] == nil {
		d.blobs[blob] = &blobHistory{damaged: map[*server]failure{}}
	}
	return d.blobs[blob]
}

func (d *damage) noteSender(s *server, blob digest.Digest, fromStart bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	history := d.of(blob)
	if fromStart {
		history.senders, history.ranged = nil, false
	}
	history.senders = append(history.senders, s)
}

func (d *damage) noteRange(blob digest.Digest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.of(blob).ranged = true
}

func (d *damage) forbidsRanges(blob digest.Digest) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.of(blob).rangesFailed
}

// blameJoins reports whether a damaged download deserves another from the same
// server, since the fault may lie in how its pieces were cut or joined.
func (d *damage) blameJoins(blob digest.Digest) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.of(blob).blameJoins()
}

func (h *blobHistory) blameJoins() bool {
	switch {
	case h.ranged && !h.rangesFailed:
		h.rangesFailed = true
	case len(h.senders) > 1 && !h.restarted:
		h.restarted = true
	default:
		return false
	}
	return true
}

// foundAt returns what was wrong with the server's copy, or nil.
func (d *damage) foundAt(s *server, blob digest.Digest) *failure {
	d.mu.Lock()
	defer d.mu.Unlock()
	if history := d.blobs[blob]; history != nil {
		if failed, found := history.damaged[s]; found {
			return &failed
		}
	}
	return nil
}

// Reject is told that the blob last downloaded was corrupt, and reports whether
// to open it again. The next download comes from another server, or fails with
// what each one did.
func (r *Repository) Reject(layer image.Layer, cause error) bool {
	r.damage.mu.Lock()
	defer r.damage.mu.Unlock()
	history := r.damage.blobs[layer.Digest]
	if history == nil || len(history.senders) == 0 {
		return false
	}
	first, again := history.senders[0], history.blameJoins()
	history.senders = nil
	r.damage.rejections++
	if again {
		return true
	}
	text := fmt.Sprintf("%s sent a damaged copy of %s: %v", first.root.Host, layer.Digest, cause)
	history.damaged[first] = failure{kind: image.ErrCorrupt, text: text}
	return true
}

// Rejections counts the downloads that proved damaged. Work that failed while
// it rose is worth starting again.
func (r *Repository) Rejections() int {
	r.damage.mu.Lock()
	defer r.damage.mu.Unlock()
	return r.damage.rejections
}

// warnOfDamage names the servers that were passed over for what they sent.
func (r *Repository) warnOfDamage(failures []*failure) {
	for _, failed := range failures {
		if failed != nil && errors.Is(failed, image.ErrCorrupt) {
			warn(r.query, failed.text+"; the next server was used")
		}
	}
}

func warn(query image.Query, text string) {
	if query.Warn != nil {
		query.Warn(text)
	}
}

// OpenCheckedLayer is OpenLayer for a caller that does not check the digest.
// The last bytes of a damaged blob are withheld, and it is rejected.
func (r *Repository) OpenCheckedLayer(ctx context.Context, layer image.Layer) (io.ReadCloser, error) {
	blob, err := r.OpenLayer(ctx, layer)
	return &checkedDownload{ReadCloser: blob, repository: r, layer: layer, digester: layer.Digest.Algorithm().Digester()}, err
}

type checkedDownload struct {
	io.ReadCloser
	repository *Repository
	layer      image.Layer
	offset     int64
	digester   digest.Digester
	damaged    error
}

func (c *checkedDownload) Read(p []byte) (int, error) {
	if c.damaged != nil {
		return 0, c.damaged
	}
	n, err := c.ReadCloser.Read(p)
	c.offset += int64(n)
	c.digester.Hash().Write(p[:n])
	if n == 0 || c.offset < c.layer.Size || c.digester.Digest() == c.layer.Digest {
		return n, err
	}
	c.damaged = image.Errorf(image.ErrCorrupt, "got content with the digest %s", c.digester.Digest())
	c.repository.Reject(c.layer, c.damaged)
	return 0, c.damaged
}

package ranges

import "sync"

// Each part is a connection and a buffer, so these limits bound both.
const (
	// MaxParts is for all downloads of the process together.
	MaxParts = 16
	// MaxPartsPerFile is for one download.
	MaxPartsPerFile = 8
	// leastParts is the fewest that can be faster than a stream.
	leastParts = 2
)

var budget partBudget

// partBudget divides MaxParts among downloads by their size, so that they end
// at about the same time.
type partBudget struct {
	mu    sync.Mutex
	taken int
	// bytes is the size of all downloads that want parts.
	bytes int64
}

func (b *partBudget) join(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes += size
}

func (b *partBudget) leave(size int64) { b.join(-size) }

// share is how many parts a download that has joined may have.
func (b *partBudget) share(size int64) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if share := int(MaxParts * (float64(size) / float64(b.bytes))); share >= leastParts {
		return share
	}
	return 0
}

// take does not wait, since a download can go on without parts.
func (b *partBudget) take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.taken == MaxParts {
		return false
	}
	b.taken++
	return true
}

func (b *partBudget) giveBack() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken--
}

package cache

import (
	"cmp"
	"slices"
	"time"
)

// layerExtraAge makes layers go before files used around the same time: a
// layer is larger, and only a step on the way to its files.
const layerExtraAge = 24 * time.Hour

// sortForEviction puts what was used least recently first, and staged files
// after all else. A layer that stands in for a file is ranked as that file would be.
func (c *Cache) sortForEviction(items []cached, packed map[string]string) error {
	staged, err := c.stagedFiles()
	if err != nil {
		return err
	}
	standIns := map[string]stagedUse{}
	for sum, layer := range packed {
		if isMissing(c.Path(FilesDir, sum)) {
			standIns[layer] = standIns[layer].with(staged[sum])
		}
	}
	for i := range items {
		item := &items[i]
		use := staged[item.name]
		if item.dir == BlobsDir {
			use, item.standsIn = standIns[item.name]
		}
		item.staged, item.used = use.confirmed, latest(item.used, use.confirmed, use.used)
	}
	rank := func(item cached) time.Time {
		if item.dir == BlobsDir && !item.standsIn {
			return item.used.Add(-layerExtraAge)
		}
		return item.used
	}
	slices.SortFunc(items, func(a, b cached) int { return cmp.Or(a.staged.Compare(b.staged), rank(a).Compare(rank(b))) })
	return nil
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

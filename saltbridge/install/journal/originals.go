package journal

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/receipt"
)

// stageOriginals copies the originals that the new receipts are the first to name.
func (t *Transaction) stageOriginals(ctx context.Context, records *Records) error {
	sources := maps.Clone(records.Recalled)
	for i := range t.steps {
		s := &t.steps[i]
		if r := records.ReceiptAfter(s.Path); r != nil && r.Original.SameContent(s.Old) && (s.Receipt == nil || s.Receipt.Original == nil) {
			sources[s.Path] = s.Path
		}
	}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		if r := records.ReceiptAfter(path); r != nil && r.Original.Is(disk.File) {
			if err := t.stageCopy(ctx, sources[path], r.Original, originalsDir, key(path)); err != nil {
				return err
			}
		}
	}
	return nil
}

// stageRescued links an original's own copy, which needs no room on a full disk.
// A kept change's file is copied, since it has its old mode and owner.
func (t *Transaction) stageRescued(ctx context.Context, records *Records) error {
	for _, path := range slices.Sorted(maps.Keys(records.Rescued)) {
		r := records.Rescued[path]
		name := rescuedName(path, r.Original)
		if r.From == t.store.OriginalPath(path) && t.disk.Link(r.From, t.storePath(rescuedDir, name)) == nil {
			continue
		}
		if err := t.stageCopy(ctx, r.From, r.Original, rescuedDir, name); err != nil {
			return err
		}
	}
	return nil
}

// rescuedName holds the content's hash, since one path can have several originals over time.
func rescuedName(path string, original *disk.State) string {
	return key(path) + "-" + filepath.Base(original.SHA256)
}

// RescuedPath is where an original stays once no receipt names it.
func (st *Store) RescuedPath(path string, original *disk.State) string {
	return st.path(rescuedDir, rescuedName(path, original))
}

// unusedOriginals returns the copies that no receipt names.
func (st *Store) unusedOriginals() (paths []string, err error) {
	names, err := disk.List(st.path(originalsDir))
	if len(names) == 0 {
		return nil, err
	}
	used := map[string]bool{}
	damage, err := st.EachReceipt(func(path string, r *receipt.Receipt) error {
		if r.Original != nil {
			used[key(path)] = true
		}
		return nil
	})
	if len(damage) > 0 || err != nil {
		return nil, err
	}
	for _, name := range names {
		if !used[name] {
			paths = append(paths, st.path(originalsDir, name))
		}
	}
	return paths, nil
}

// OriginalPath is where the copy of what was at a path before any install is kept.
func (st *Store) OriginalPath(path string) string { return st.path(originalsDir, key(path)) }

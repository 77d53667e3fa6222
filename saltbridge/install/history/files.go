package history

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/receipt"
)

// Files maps resolved paths to receipts that hold a state, the claims of the
// release's owners, and a directory's maker. In a change, nil is a removal.
type Files map[string]*receipt.Receipt

// Share is the part of a receipt, which may be nil, that some owners have in it.
func Share(r *receipt.Receipt, isOwner func(string) bool) *receipt.Receipt {
	if r == nil {
		return nil
	}
	share := &receipt.Receipt{State: r.State}
	if r.IsDestination() && isOwner(r.Maker) {
		share.Maker = r.Maker
	}
	for _, claim := range r.Claims {
		if isOwner(claim.Owner) {
			share.Claims = append(share.Claims, receipt.Claim{Owner: claim.Owner, Origin: claim.Origin})
		}
	}
	if share.Maker == "" && len(share.Claims) == 0 {
		return nil
	}
	return share
}

// With returns the files after a change.
func (f Files) With(change Files) Files {
	next := Files{}
	maps.Copy(next, f)
	maps.Copy(next, change)
	maps.DeleteFunc(next, func(_ string, r *receipt.Receipt) bool { return r == nil })
	return next
}

// alteredBy ignores the attributes of directories, which others may look after.
func (f Files) alteredBy(change Files) bool {
	sameImage := func(a, b receipt.Claim) bool { return a.Owner == b.Owner && a.Image == b.Image && a.Digest == b.Digest }
	for path, next := range change {
		switch now := f[path]; {
		case now == nil || next == nil:
			if now != next {
				return true
			}
		case now.Kind == disk.Dir && next.Kind == disk.Dir:
		case now.State != next.State || !slices.EqualFunc(now.Claims, next.Claims, sameImage):
			return true
		}
	}
	return false
}

// brought reports whether the file, which may be nil, is at that path for the part's sake.
func (p *Part) brought(path string, r *receipt.Receipt) bool {
	if r == nil || !disk.Within(path, p.Destination) {
		return false
	}
	if len(p.Origins) == 0 {
		return r.Has(p.Owner)
	}
	return slices.ContainsFunc(r.Claims, func(c receipt.Claim) bool {
		return c.Owner == p.Owner && slices.Contains(p.Origins, c.Origin)
	})
}

func (p *Part) hasAnyOf(files Files) bool {
	for path, r := range files {
		if p.brought(path, r) {
			return true
		}
	}
	return false
}

// list is Files as it is stored.
type list struct {
	disk.Versioned
	Text json.RawMessage `json:"files"`

	files Files
	isNew bool
}

func sum(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

// Files returns a revision's files, which the caller must not change. The
// revision may be nil. A list that is lost is fault.Corrupt.
func (r *Release) Files(v *Revision) (Files, error) {
	if v == nil || v.List == "" {
		return nil, nil
	}
	if loaded := r.lists[v.List]; loaded != nil {
		return loaded.files, nil
	}
	stored, path := &list{}, filepath.Join(r.Dir, filepath.Base(v.List))
	if _, err := disk.ReadRecord(path, stored); err != nil && !errors.Is(err, fault.Corrupt) {
		return nil, err
	}
	if sum(stored.Text) != v.List || json.Unmarshal(stored.Text, &stored.files) != nil {
		return nil, fault.Corrupt.Errorf("%s, which lists the files of %s, is missing or damaged", path, v)
	}
	stored.Text, r.lists[v.List] = nil, stored
	return stored.files, nil
}

// setFiles also drops the parts that have no file left.
func (r *Release) setFiles(v *Revision, files Files) {
	text, _ := json.Marshal(files) // they are plain data
	v.List, r.Changed = sum(text), true
	r.lists[v.List] = &list{Text: text, files: files, isNew: true}
	v.Parts = slices.DeleteFunc(slices.Clone(v.Parts), func(p Part) bool { return !p.hasAnyOf(files) })
	hash := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if file := files[path]; file.Kind != disk.Dir {
			fmt.Fprintf(hash, "%q %s %q %o\n", path, file.SHA256, file.Target, file.Mode)
		}
	}
	v.Content = fmt.Sprintf("%x", hash.Sum(nil))
}

func (r *Release) noteContents(files Files) {
	for path, file := range files {
		if file != nil && file.Kind == disk.File {
			r.Contents[file.SHA256] = path
		}
	}
}

// Write makes the record and the new lists as files that path names, and leaves
// the sync to the caller. The record of a release without revisions is empty.
func (r *Release) Write(w *disk.Writer, path func(name string) string) error {
	for _, name := range slices.Sorted(maps.Keys(r.lists)) {
		isUsed := slices.ContainsFunc(r.Revisions, func(v *Revision) bool { return v.List == name })
		if r.lists[name].isNew && isUsed {
			if err := w.WriteRecord(path(name), r.lists[name]); err != nil {
				return err
			}
		}
	}
	if len(r.Revisions) > 0 {
		return w.WriteRecord(path(RecordFile), r)
	}
	file, err := w.Create(path(RecordFile))
	if err != nil {
		return err
	}
	return file.Close()
}

// Unused names the files in the folder that no revision needs.
func (r *Release) Unused() ([]string, error) {
	used := map[string]bool{RecordFile: len(r.Revisions) > 0}
	for _, v := range r.Revisions {
		files, err := r.Files(v)
		if err != nil && !errors.Is(err, fault.Corrupt) {
			return nil, err
		}
		used[v.List] = true
		for _, file := range files {
			used[file.SHA256] = true
		}
	}
	names, err := disk.List(r.Dir)
	return slices.DeleteFunc(names, func(name string) bool { return used[name] }), err
}

package service

import (
	"maps"
	"slices"

	"saltbridge/saltbridge/content"
)

// AddOptional also compares files that need not exist. One that the entry does
// not know is taken as current, so a caller can add to them and restart nothing.
func (in *Inspection) AddOptional(paths []string) error {
	for _, path := range paths {
		hash, err := content.Hash(path)
		if err != nil {
			return err
		}
		in.now.Optional[path] = hash
		earlier, known := in.then.Optional[path]
		_, knownAsFile := in.then.Files[path]
		if known && in.differs(path, earlier, hash) && !slices.Contains(in.Changed, path) {
			in.Changed = append(in.Changed, path)
		} else if !known && !knownAsFile && hash != content.Absent && !slices.Contains(in.Unrecorded, path) {
			in.Unrecorded = append(in.Unrecorded, path)
		}
	}
	return nil
}

// Adopt adds optional files that only the running process could name, as they
// are now. With rewritten, it may have written those that were inspected, too.
func (in *Inspection) Adopt(paths []string, rewritten bool) error {
	for _, path := range paths {
		if _, inspected := in.now.Optional[path]; inspected && !rewritten {
			continue
		}
		hash, err := content.Hash(path)
		if err != nil {
			return err
		}
		in.now.Optional[path] = hash
	}
	return nil
}

// carryOptional keeps the files that other calls asked about. One that has gone
// is forgotten, since the new run may make it again.
func (in *Inspection) carryOptional() {
	for path, earlier := range in.then.Optional {
		if _, hashed := in.now.Optional[path]; hashed {
			continue
		}
		if hash, err := content.Hash(path); err == nil && (hash != content.Absent || earlier == content.Absent) {
			in.now.Optional[path] = hash
		}
	}
}

// merged is nil when empty, as it is after a record has been read.
func merged(earlier, later map[string]string) map[string]string {
	if len(earlier)+len(later) == 0 {
		return nil
	}
	all := map[string]string{}
	maps.Copy(all, earlier)
	maps.Copy(all, later)
	return all
}

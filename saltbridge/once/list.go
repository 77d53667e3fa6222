package once

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"saltbridge/saltbridge/durable"
)

// List returns the records by name, and an error for each that cannot be read.
// One of format 1 has no name after its job has left the history.
func (s Store) List() (records []Record, unreadable []error) {
	for _, path := range s.glob("names/[^.]*.json") {
		var record Record
		if err := durable.ReadJSON(path, recordFormat, &record); err != nil {
			unreadable = append(unreadable, err)
			continue
		}
		records = append(records, record)
	}
	migrated := map[[2]string]bool{}
	for _, record := range records {
		migrated[[2]string{record.Function, record.Name}] = true
	}
	for path, record := range s.format1Records() {
		switch {
		case record.Job == "":
			unreadable = append(unreadable, fmt.Errorf("cannot read %s", path))
		case !migrated[[2]string{record.Function, record.Name}]:
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b Record) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Function, b.Function), a.Finished.Compare(b.Finished))
	})
	return records, unreadable
}

// Removal is what it takes to forget one function's runs under a name.
type Removal struct {
	Function string
	// Records are those that go. A damaged one has no job.
	Records []Record
	// Nameless says that a record without a name might still stand for the runs.
	Nameless bool

	paths    []string
	voidPath string
}

// PlanRemoval only inspects.
func (s Store) PlanRemoval(function, name string) *Removal {
	removal := &Removal{Function: function, voidPath: s.voidPath(function, name)}
	for _, path := range s.glob(s.prefix(function, name) + ".*.json") {
		var record Record
		_ = durable.ReadJSON(path, recordFormat, &record) // Forgetting is the cure for a damaged one.
		removal.Records, removal.paths = append(removal.Records, record), append(removal.paths, path)
	}
	for path, record := range s.format1Records() {
		if record.Function == function && record.Name == name {
			removal.Records, removal.paths = append(removal.Records, record), append(removal.paths, path)
		}
		removal.Nameless = removal.Nameless || record.Name == "" && !exists(removal.voidPath)
	}
	slices.SortFunc(removal.Records, func(a, b Record) int { return a.Finished.Compare(b.Finished) })
	return removal
}

// Apply durably forgets the runs.
func (r *Removal) Apply() error {
	var err error
	if r.Nameless {
		err = durable.WriteJSON(r.voidPath, map[string]int{"format": recordFormat})
	}
	for _, path := range r.paths {
		err = errors.Join(err, durable.Remove(path))
	}
	if err != nil {
		return fmt.Errorf("cannot forget the earlier success: %w", err)
	}
	return nil
}

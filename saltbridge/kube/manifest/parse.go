package manifest

import (
	"errors"
	"fmt"
	"strings"

	"saltbridge/saltbridge/scalar"
)

// MaxObjects keeps a set's inventory within the size of one ConfigMap.
const MaxObjects = 5000

var (
	// ErrInvalid marks a document that cannot be applied.
	ErrInvalid = errors.New("bad manifest")
	// ErrEmpty marks a source without any object.
	ErrEmpty = errors.New("the source is empty")
)

// Set is all that some files hold.
type Set struct {
	Objects []Object
	// EmptyFiles names the files that hold no object.
	EmptyFiles []string
}

// Parse reads streams of YAML or JSON, and unpacks their lists. A set has at least one object.
func Parse(files []File) (Set, error) {
	var set Set
	reader := scalar.NewStreamReader()
	for _, file := range files {
		before := len(set.Objects)
		err := reader.Read(file.Text, func(document scalar.StreamDocument) error {
			return set.add(document.Value, file.Name, document.Start, document.ItemLines)
		})
		switch {
		case errors.Is(err, scalar.ErrLimit):
			return Set{}, fmt.Errorf("%s, %w", file.Name, err)
		case err != nil:
			return Set{}, fmt.Errorf("%w: %s, %w", ErrInvalid, file.Name, err)
		case len(set.Objects) == before:
			set.EmptyFiles = append(set.EmptyFiles, file.Name)
		}
	}
	if len(set.Objects) == 0 {
		return Set{}, fmt.Errorf("%w: there is no object in %s", ErrEmpty, strings.Join(set.EmptyFiles, ", "))
	}
	return set, nil
}

// add takes an object or a list of them. itemLines is nil below a document's top.
func (s *Set) add(value any, file string, line int, itemLines func(key string) []int) error {
	if items, key, isList := itemsOf(value); isList {
		var lines []int
		if itemLines != nil {
			lines = itemLines(key)
		}
		for i, item := range items {
			if i < len(lines) {
				line = lines[i]
			}
			if err := s.add(item, file, line, nil); err != nil {
				return err
			}
		}
		return nil
	}
	if len(s.Objects) == MaxObjects {
		return fmt.Errorf("line %d: the set is %w of %d objects; split it", line, scalar.ErrLimit, MaxObjects)
	}
	object, err := newObject(value)
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	object.Place = fmt.Sprintf("%s, line %d", file, line)
	s.Objects = append(s.Objects, object)
	return nil
}

// itemsOf unpacks a plain list, a List, or a list of one kind, such as a PodList.
func itemsOf(value any) (items []any, key string, isList bool) {
	if items, isList = value.([]any); isList {
		return items, "", true
	}
	body, _ := value.(map[string]any)
	kind, _ := body["kind"].(string)
	itemKind, endsInList := strings.CutSuffix(kind, "List")
	metadata, _ := body["metadata"].(map[string]any)
	// A custom kind may end in List too, but its objects have names.
	if !endsInList || itemKind != "" && metadata["name"] != nil {
		return nil, "", false
	}
	listed, hasItems := body["items"]
	if items, isList = listed.([]any); !isList {
		return nil, "", hasItems && listed == nil
	}
	for _, item := range items {
		// The API server leaves these out of the items of its own lists.
		if item, isMap := item.(map[string]any); isMap && itemKind != "" && item["kind"] == nil {
			item["kind"], item["apiVersion"] = itemKind, body["apiVersion"]
		}
	}
	return items, "items", true
}

package op

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Catalogue holds operations by function name.
type Catalogue map[string]*Operation

// AddFamily enters operations under a title, which groups them in help.
func (c Catalogue) AddFamily(title string, operations []*Operation) {
	for _, operation := range operations {
		operation.Family = title
	}
	c.Add(operations...)
}

// Add enters operations. It panics on a name that is taken.
func (c Catalogue) Add(operations ...*Operation) {
	for _, operation := range operations {
		if c[operation.Function] != nil {
			panic(fmt.Sprintf("operation %q is declared twice", operation.Function))
		}
		c[operation.Function] = operation
	}
}

// Find returns an operation, or an error that suggests the nearest name.
func (c Catalogue) Find(function string) (*Operation, error) {
	if operation := c[function]; operation != nil {
		return operation, nil
	}
	for _, operation := range c {
		if function != "" && operation.State == function {
			return nil, Errorf(UnknownFunction, "%q is a state; its function is %q", function, operation.Function)
		}
	}
	return nil, Errorf(UnknownFunction, "unknown function %.80q%s", function, Suggest(function, slices.Sorted(maps.Keys(c))))
}

// Sorted lists the operations by function name.
func (c Catalogue) Sorted() []*Operation {
	return slices.SortedFunc(maps.Values(c), func(a, b *Operation) int {
		return strings.Compare(a.Function, b.Function)
	})
}

// Family is a title and its operations, by function name.
type Family struct {
	Title      string
	Operations []*Operation
}

// Families groups the operations, in the order of the titles.
func (c Catalogue) Families() []Family {
	byTitle := map[string][]*Operation{}
	for _, operation := range c.Sorted() {
		byTitle[operation.Family] = append(byTitle[operation.Family], operation)
	}
	var families []Family
	for _, title := range slices.Sorted(maps.Keys(byTitle)) {
		families = append(families, Family{Title: title, Operations: byTitle[title]})
	}
	return families
}

// Suggest returns `; did you mean "x"?` for the nearest of the names, or
// nothing when none is near.
func Suggest(word string, names []string) string {
	const longestWord = 64
	if len(word) > longestWord {
		return ""
	}
	word = strings.ToLower(word)
	nearest, least := "", len(word)/2+2
	for _, name := range names {
		distance := levenshtein.ComputeDistance(word, name)
		if len(word) > 2 && (strings.Contains(name, word) || strings.Contains(word, name)) {
			distance = min(distance, 2)
		}
		if distance < least {
			nearest, least = name, distance
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}

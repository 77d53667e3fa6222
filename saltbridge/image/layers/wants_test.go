package layers

import (
	"fmt"
	"testing"

	"saltbridge/saltbridge/image"
)

// The guesses are scanned for each link and file, which allocates nothing.
func TestGuessesStayFewWhereManyLinksMeet(t *testing.T) {
	guesses := wants{}
	for i := range 1000 {
		guesses.add("/shared", want{&image.Selection{}, fmt.Sprint(i)})
	}
	if count := len(guesses["/shared"]); count > maxWantsPerPath {
		t.Errorf("got %d", count)
	}
}

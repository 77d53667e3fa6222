package op

import (
	"errors"
	"fmt"
	"testing"
)

func TestTheFirstCauseGivesTheCode(t *testing.T) {
	sick, gone, other := errors.New("sick"), errors.New("gone"), errors.New("other")
	operation := Operation{Info: Info{Codes: map[error]Code{sick: Unhealthy, gone: NotFound}}}
	for err, want := range map[error]Code{
		fmt.Errorf("%w, and then %w", sick, gone):            Unhealthy,
		fmt.Errorf("cannot: %w", errors.Join(gone, sick)):    NotFound,
		errors.Join(other, fmt.Errorf("%w: %w", sick, gone)): Unhealthy,
		errors.Join(other, other):                            Failed,
	} {
		if got := operation.CodeOf(err); got != want {
			t.Errorf("%q has the code %s, want %s", err, got, want)
		}
	}
}

package hook

import (
	"maps"
	"testing"
)

func TestTheEnvironmentIsReadBackAsItWasGiven(t *testing.T) {
	given := map[string]string{"A": "", "B": "a\"\nC=\"b`$\\", "D": `\n é`}
	text, err := environmentFile(given)
	if got := parseEnvironment(text); err != nil || !maps.Equal(got, given) {
		t.Errorf("got %q, %v", got, err)
	}
}

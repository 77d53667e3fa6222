package job

import (
	"strings"
	"testing"
)

func TestALongRepetitiveSecretIsScrubbed(t *testing.T) {
	dump := strings.Repeat("INSERT;\n", 1<<20)
	if got := newScrubber([]string{dump}).text("read " + dump + "."); got != "read <redacted>." {
		t.Errorf("got %.40q", got)
	}
}

package container

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestCaptureKeepsAllInTheFileAndTheEndInMemory(t *testing.T) {
	// The cut at TailSize falls inside a three-byte character.
	text := strings.Repeat("€", TailSize) + "\nend\n\n"
	output, err := Capture(filepath.Join(t.TempDir(), "log"), strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	if saved, _ := os.ReadFile(output.File); string(saved) != text {
		t.Errorf("the file holds %d bytes, want %d", len(saved), len(text))
	}
	if !output.Truncated() || len(output.Tail) != TailSize-1 || !strings.HasSuffix(text, output.Tail) {
		t.Errorf("the tail has %d bytes and starts %.9q", len(output.Tail), output.Tail)
	}
	if got := output.LastLines(1); got != "end" {
		t.Errorf("the last line is %q", got)
	}
	if got := output.LastLines(2); len(got) > 4096 || !strings.HasPrefix(got, "€") {
		t.Errorf("the last lines have %d bytes and start %.9q", len(got), got)
	}
}

func TestCaptureKeepsWhatCameBeforeAnError(t *testing.T) {
	broken := errors.New("broken")
	stream := io.MultiReader(strings.NewReader("a\xffb"), iotest.ErrReader(broken))
	output, err := Capture(filepath.Join(t.TempDir(), "log"), stream)
	if !errors.Is(err, broken) || output.Tail != "a\ufffdb" || output.Truncated() {
		t.Errorf("got %+v, %v", output, err)
	}
}

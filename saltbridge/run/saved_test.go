package run

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// follow reads on from an offset until there is no more.
func follow(path string, offset, limit int64) (string, int64) {
	var text strings.Builder
	for {
		page := must(ReadPage(path, Selection{Offset: offset, Limit: limit, Growing: true}))
		text.WriteString(page.Text)
		if offset = page.Next; !page.More {
			return text.String(), offset
		}
	}
}

func TestTailAndOffsetSpanThePartsOfALog(t *testing.T) {
	path := LogPath(t.TempDir(), Pod)
	long := strings.Repeat("x", 2*TailSize) + "\n"
	for name, text := range map[string]string{EarlierPart(path, 1): "a\nb\n", EarlierPart(path, 2): "", path: long + "\nd"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		offset int64
		tail   *int
		want   string
	}{
		{0, nil, "a\nb\n" + long + "\nd"},
		{3, nil, "\n" + long + "\nd"},
		{0, new(0), ""},
		{0, new(1), "d"},
		{0, new(2), "\nd"},
		{0, new(4), "b\n" + long + "\nd"},
		{0, new(99), "a\nb\n" + long + "\nd"},
		{4, new(99), long + "\nd"},
	} {
		page := must(ReadPage(path, Selection{Offset: c.offset, Tail: c.tail, Limit: 1 << 20}))
		if page.Text != c.want || page.Next != int64(len(long)+6) || page.More {
			t.Errorf("%+.20v: got %+.20v", c, page)
		}
	}
}

func TestAFollowerSeesNoPartOfASecretOrOfACharacter(t *testing.T) {
	path := LogPath(t.TempDir(), Stdout)
	log := must(CreateLog(path, 0))
	defer log.Close()
	writer := NewMasker([]string{"hunter2"}).Writer(log)
	var pages []string
	var offset int64
	for _, character := range []byte("é hunter2 世 hunt!") {
		must(writer.Write([]byte{character}))
		var text string
		if text, offset = follow(path, offset, 4); text != "" {
			pages = append(pages, text)
		}
	}
	if got := strings.Join(pages, ""); got != "é <redacted> 世 hunt!" || !slices.Contains(pages, "世") {
		t.Errorf("got %q", pages)
	}
}

func TestAnOffsetStaysGoodWhenTheMiddleIsDropped(t *testing.T) {
	for _, size := range []int{MinLogLimit + 1000, 3 * MinLogLimit} {
		path := LogPath(t.TempDir(), Stdout)
		var stream strings.Builder
		for line := 0; stream.Len() < size; line++ {
			fmt.Fprintln(&stream, line)
		}
		log := must(CreateLog(path, MinLogLimit))
		must(io.WriteString(log, stream.String()))
		before, offset := follow(path, 0, 1000)
		if err := log.Close(); err != nil {
			t.Fatal(err)
		}
		after, offset := follow(path, offset, 1000)
		note, end, dropped := strings.Cut(after, " bytes here]\n")
		switch {
		case offset != int64(stream.Len()):
			t.Errorf("%d: the last offset is %d, not %d", size, offset, stream.Len())
		case dropped != (size > 2*MinLogLimit), !dropped && before+after != stream.String():
			t.Errorf("%d: after the limit came %.60q", size, after)
		case dropped && (!strings.HasPrefix(note, "\n[saltbridge") || !strings.HasSuffix(stream.String(), end)):
			t.Errorf("%d: the end is %.60q", size, after)
		}
	}
}

func TestOnlyMaskedFilesCountAsLogs(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"stdout.log", "1/stderr.log", "results/stdout.log", "e2e.log"} {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, nil, 0o600) != nil {
			t.Fatal("cannot write", name)
		}
	}
	if got := SavedLogs(dir); !slices.Equal(got, []string{"stdout", "1/stderr"}) {
		t.Errorf("got %q", got)
	}
}

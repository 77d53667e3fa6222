package run

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"unicode/utf8"
)

// The names of the logs that a job's folder may hold, each in NAME.log.
const (
	Stdout = "stdout"
	Stderr = "stderr"
	Pod    = "pod"
	Hook   = "hook"
)

// LogPath is where the log of that name is saved.
func LogPath(dir, name string) string { return filepath.Join(dir, name+".log") }

// EarlierPart is where a log goes when another continues it, as a pod's next
// container does. The first has the number 1.
func EarlierPart(path string, number int) string { return fmt.Sprintf("%s-%d", path, number) }

// EarlierParts lists those that exist, oldest first.
func EarlierParts(path string) (paths []string) {
	for exists(EarlierPart(path, len(paths)+1)) {
		paths = append(paths, EarlierPart(path, len(paths)+1))
	}
	return paths
}

func exists(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

// SavedLogs names the logs in a job's folder, and in the numbered folders of a
// job with several containers. Other files may be a container's own, and unmasked.
func SavedLogs(dir string) (names []string) {
	folders := []string{""}
	entries, _ := os.ReadDir(dir) // Most jobs have no folder.
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil && entry.IsDir() {
			folders = append(folders, entry.Name())
		}
	}
	for _, folder := range folders {
		for _, base := range []string{Stdout, Stderr, Pod, Hook} {
			name := filepath.Join(folder, base)
			if path := LogPath(dir, name); exists(path) || exists(EarlierPart(path, 1)) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Selection says which part of a log to read.
type Selection struct {
	// Offset counts the masked bytes that were printed before, saved or not.
	Offset int64
	// Tail, if set, leaves out all but that many lines at the end.
	Tail *int
	// Limit is the most bytes to return.
	Limit int64
	// Growing holds back a character whose last bytes are yet to come.
	Growing bool
}

// Page is a part of a log.
type Page struct {
	Text string
	// Next is the offset of what follows, and More says that some of it is there.
	Next int64
	More bool
}

// ReadPage reads from a log that may still be written to.
func ReadPage(path string, selection Selection) (Page, error) {
	earlier := EarlierParts(path)
	log, err := openParts(append(earlier, path))
	defer log.close()
	if err != nil {
		return Page{}, fmt.Errorf("cannot read the log: %w", err)
	}
	if len(EarlierParts(path)) != len(earlier) {
		// The file that was opened last may be the next part already.
		return ReadPage(path, selection)
	}
	page, err := log.page(selection)
	if err != nil {
		return Page{}, fmt.Errorf("cannot read the log: %w", err)
	}
	return page, nil
}

// savedLog is the files of one log, end to end. A position counts their bytes,
// and differs from an offset after a gap.
type savedLog struct {
	parts []*io.SectionReader
	files []*os.File
	gaps  []gap
	size  int64
}

func openParts(paths []string) (*savedLog, error) {
	log := &savedLog{}
	for _, path := range paths {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return log, err
		}
		log.files = append(log.files, file)
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return log, err
		}
		if found, ok := findGap(file, size); ok {
			found.position += log.size
			log.gaps = append(log.gaps, found)
		}
		log.parts, log.size = append(log.parts, io.NewSectionReader(file, 0, size)), log.size+size
	}
	return log, nil
}

func (l *savedLog) close() {
	for _, file := range l.files {
		_ = file.Close()
	}
}

func (l *savedLog) page(selection Selection) (Page, error) {
	start := l.positionOf(selection.Offset)
	if start >= l.size {
		return Page{Next: selection.Offset}, nil
	}
	var err error
	if selection.Tail != nil {
		if start, err = l.lastLines(*selection.Tail, start); err != nil {
			return Page{}, err
		}
	}
	end := min(l.size, start+selection.Limit)
	text, err := l.read(start, end)
	if end < l.size || selection.Growing {
		text = wholeCharacters(text)
	}
	return Page{Text: string(text), Next: l.offsetOf(start + int64(len(text))), More: end < l.size}, err
}

// read returns less if a file has shrunk meanwhile.
func (l *savedLog) read(start, end int64) ([]byte, error) {
	var pieces []io.Reader
	for _, part := range l.parts {
		if from := max(start, 0); from < min(end, part.Size()) {
			pieces = append(pieces, io.NewSectionReader(part, from, end-from))
		}
		start, end = start-part.Size(), end-part.Size()
	}
	return io.ReadAll(io.MultiReader(pieces...))
}

// lastLines returns the position of that many lines from the end, or else earliest.
func (l *savedLog) lastLines(lines int, earliest int64) (int64, error) {
	if lines == 0 {
		return l.size, nil
	}
	// A newline in the last byte begins no line.
	for end := l.size - 1; end > earliest; end -= TailSize {
		start := max(earliest, end-TailSize)
		block, err := l.read(start, end)
		if err != nil {
			return 0, err
		}
		for i, character := range slices.Backward(block) {
			if character != '\n' {
				continue
			}
			if lines--; lines == 0 {
				return start + int64(i) + 1, nil
			}
		}
	}
	return earliest, nil
}

// positionOf takes an offset that was dropped to the note that says so.
func (l *savedLog) positionOf(offset int64) int64 {
	for _, gap := range l.gaps {
		if offset < gap.position+gap.dropped {
			return min(offset, gap.position)
		}
		offset += gap.noteSize - gap.dropped
	}
	return offset
}

func (l *savedLog) offsetOf(position int64) int64 {
	var shift int64
	for _, gap := range l.gaps {
		if position < gap.position+gap.noteSize {
			return min(position, gap.position) + shift
		}
		shift += gap.dropped - gap.noteSize
	}
	return position + shift
}

// gap is the note that Log.Close puts in the place of what it dropped.
type gap struct{ position, noteSize, dropped int64 }

// findGap looks only where a file of this size can have its note, so that a
// program which prints the same words is not mistaken for it.
func findGap(file io.ReaderAt, size int64) (gap, bool) {
	for fullSize := size; fullSize < size+gapNoteRoom; fullSize++ {
		startSize, endSize := divide(fullSize)
		noteSize := size - startSize - endSize
		if noteSize < int64(len(gapNote))-1 {
			continue
		}
		note := make([]byte, noteSize)
		if _, err := file.ReadAt(note, startSize); err != nil {
			break
		}
		digits := bytes.TrimFunc(note, func(r rune) bool { return r < '0' || r > '9' })
		dropped, err := strconv.ParseInt(string(digits), 10, 64)
		if err == nil && string(note) == fmt.Sprintf(gapNote, dropped) {
			return gap{position: startSize, noteSize: noteSize, dropped: dropped}, true
		}
	}
	return gap{}, false
}

// wholeCharacters drops the start of a character at the end.
func wholeCharacters(text []byte) []byte {
	for start := len(text) - 1; start >= max(0, len(text)-utf8.UTFMax); start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return text[:start]
		}
	}
	return text
}

package staticpod

import (
	"io"
	"os"
	"strings"

	"saltbridge/saltbridge/run"
)

const (
	logTailSize  = 256 << 10
	logTailLines = 30
	longestLine  = 1000
)

// readLog returns the masked end of a container's log, or nothing if it has none.
func readLog(path string, masker *run.Masker) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	// Seeking to before the start fails, and leaves the whole file to read.
	_, err = file.Seek(-logTailSize, io.SeekEnd)
	isCut := err == nil
	content, _ := io.ReadAll(io.LimitReader(file, logTailSize))
	return lastLines(string(content), isCut, masker)
}

// lastLines reads CRI's entries: a time, a stream, F for the end of a line or P
// for a part of one, and the text.
func lastLines(entries string, isCut bool, masker *run.Masker) string {
	var lines []string
	begun := map[string]string{}
	for entry := range strings.Lines(entries) {
		fields := strings.SplitN(strings.TrimSuffix(entry, "\n"), " ", 4)
		if len(fields) < 4 || fields[1] != "stdout" && fields[1] != "stderr" {
			continue
		}
		stream := fields[1]
		if begun[stream] += fields[3]; fields[2] != "P" {
			lines = append(lines, begun[stream])
			delete(begun, stream)
		}
	}
	// The first line may begin in the middle of a secret.
	if isCut && len(lines) > 0 {
		lines = lines[1:]
	}
	lines = append(lines, begun["stdout"], begun["stderr"])
	lines = strings.Split(strings.TrimSpace(masker.Text(strings.Join(lines, "\n"))), "\n")
	lines = lines[max(0, len(lines)-logTailLines):]
	for i, line := range lines {
		lines[i] = shorten(line)
	}
	return strings.Join(lines, "\n")
}

func shorten(line string) string {
	if len(line) <= longestLine {
		return line
	}
	return strings.ToValidUTF8(line[:longestLine], "") + "…"
}

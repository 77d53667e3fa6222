package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/wait"
)

// journalPace spares a hook that ends at once all reads but the last.
var journalPace = wait.Pace{First: 250 * time.Millisecond, Longest: time.Second}

// lastReadTime bounds the read that follows the hook's end.
const lastReadTime = 20 * time.Second

// SaveLog copies what the hook prints from the journal to a file, with the
// values of its environment masked, until finish is called.
func (inst Installer) SaveLog(ctx context.Context, unit string, since time.Time, path string) (finish func() error) {
	masker, err := inst.masker(unit)
	if err != nil {
		return func() error { return err }
	}
	file, err := run.CreateLog(path, 0)
	if err != nil {
		return func() error { return err }
	}
	masked := masker.Writer(file)
	reader := journalReader{unit: unit, since: since, out: masked}
	following, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		wait.Pause(following, journalPace.First)
		journalPace.Poll(following, func() bool {
			_ = reader.read(following) // The next read goes on where this one failed.
			return false
		})
	}()
	return func() error {
		stop()
		<-stopped
		late := fmt.Errorf("journalctl did not end within %v", lastReadTime)
		last, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), lastReadTime, late)
		defer cancel()
		// The hook's last words may still be on their way. Without the sync there are merely fewer.
		_, _ = service.Output(last, "journalctl", "--sync")
		return errors.Join(reader.read(last), masked.Close(), file.Close())
	}
}

// masker reads back what environmentFile wrote, since an adopted job has no arguments.
func (inst Installer) masker(unit string) (*run.Masker, error) {
	if _, err := os.Stat(inst.InputPath(unit)); err == nil {
		return nil, nil // its own process masks the input's secrets, and its environment has none
	}
	content, err := os.ReadFile(inst.environmentPath(unit))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot tell what to mask: %w", err)
	}
	return run.Secrets{FromFiles: parseEnvironment(string(content))}.Masker(), nil
}

// lastLines returns the end of what the hook has printed since a time, masked.
func (inst Installer) lastLines(ctx context.Context, unit string, since time.Time) string {
	masker, err := inst.masker(unit)
	if err != nil {
		return fmt.Sprintf("(%v)", err)
	}
	return masker.Text(service.Journal(ctx, unit, since))
}

func parseEnvironment(text string) map[string]string {
	variables := map[string]string{}
	for text != "" {
		name, rest, _ := strings.Cut(text, `="`)
		var value strings.Builder
		for ; rest != "" && rest[0] != '"'; rest = rest[1:] {
			if rest[0] == '\\' && len(rest) > 1 {
				rest = rest[1:]
			}
			value.WriteByte(rest[0])
		}
		variables[name] = value.String()
		_, text, _ = strings.Cut(rest, "\n")
	}
	return variables
}

// journalReader passes on each of a unit's lines once.
type journalReader struct {
	unit   string
	since  time.Time
	cursor string
	out    io.Writer
}

type journalEntry struct {
	Cursor    string      `json:"__CURSOR"`
	PID       string      `json:"_PID"`
	LineBreak string      `json:"_LINE_BREAK"`
	Message   journalText `json:"MESSAGE"`
}

// journalText is a string, or a list of bytes where it is not printable.
type journalText []byte

func (t *journalText) UnmarshalJSON(encoded []byte) error {
	var text string
	if json.Unmarshal(encoded, &text) == nil {
		*t = journalText(text)
		return nil
	}
	// A list of several messages is left out, so that it does not hold up what follows.
	_ = json.Unmarshal(encoded, (*[]byte)(t))
	return nil
}

func (r *journalReader) read(ctx context.Context) error {
	from := "--after-cursor=" + r.cursor
	if r.cursor == "" {
		from = fmt.Sprintf("--since=@%d.%06d", r.since.Unix(), r.since.Nanosecond()/1000)
	}
	command := program.Command{Path: "journalctl", Args: []string{"--unit=" + r.unit, from, "--output=json", "--all", "--quiet", "--no-pager"}}
	entries, feed := io.Pipe()
	defer entries.Close()
	go func() { feed.CloseWithError(command.Stream(ctx, feed)) }()
	for decoder := json.NewDecoder(entries); ; {
		var entry journalEntry
		if err := decoder.Decode(&entry); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read the journal: %w", err)
		}
		r.cursor = entry.Cursor
		if entry.PID == "1" {
			continue // systemd speaks of the unit
		}
		// A secret may lie across the place where the journal divides a line:
		// at its length, or where another process goes on with it.
		if entry.LineBreak != "line-max" && entry.LineBreak != "pid-change" {
			entry.Message = append(entry.Message, '\n')
		}
		if _, err := r.out.Write(entry.Message); err != nil {
			return err
		}
	}
}

package program

import (
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"testing"
)

func sh(script string) Command {
	return Command{Path: "sh", Args: []string{"-c", script}, MaxOutput: 16}
}

func TestLogKeepsWholeLinesOfTheEnd(t *testing.T) {
	text, err := sh("echo a very long first line; echo two >&2; echo three; exit 3").Log(t.Context())
	if text != "[earlier output dropped]\ntwo\nthree\n" || err == nil || err.Error() != "exit status 3" {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestOutputKeepsTheStreamsApartAndIsBounded(t *testing.T) {
	command := sh("cat; echo note >&2")
	command.Stdin = "asked"
	if answer, complaint, err := command.Output(t.Context()); string(answer) != "asked" || complaint != "note" || err != nil {
		t.Errorf("got %q, %q, %v", answer, complaint, err)
	}
	if _, _, err := sh("yes").Output(t.Context()); !errors.Is(err, ErrTooMuchOutput) {
		t.Errorf("got %v", err)
	}
}

func TestChildrenEndWithTheCall(t *testing.T) {
	for script, want := range map[string]error{"sleep 600 & echo ready; wait": context.Canceled, "sleep 600 >&- 2>&- &": nil} {
		alive, inherited, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		command := sh(script)
		command.Files, command.Until = []*os.File{inherited}, regexp.MustCompile("ready")
		if _, err := command.Log(t.Context()); !errors.Is(err, want) {
			t.Errorf("%s: got %v", script, err)
		}
		inherited.Close()
		// This returns only when no process holds the pipe.
		if _, err := io.ReadAll(alive); err != nil {
			t.Error(err)
		}
		alive.Close()
	}
}

package podjob

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/run"
)

const logName = run.Pod + ".log"

// logFile keeps a pod's log in the job's folder, masked and bounded.
type logFile struct {
	dir   func() (string, error)
	limit int64
	// refusal, if set, is why no log may be saved.
	refusal error
	file    *run.Log
}

type maskedLog struct {
	io.WriteCloser
	file *run.Log
}

func (l maskedLog) Close() error { return errors.Join(l.WriteCloser.Close(), l.file.Close()) }

// create moves the log of an init container to where a reader of the whole finds
// it. What an earlier daemon saved is set aside, since the kubelet may no longer have it.
func (l *logFile) create(masker *run.Masker) (io.WriteCloser, error) {
	if l.refusal != nil {
		return nil, l.refusal
	}
	dir, err := l.dir()
	if err != nil {
		return nil, fmt.Errorf("cannot save the log: %w", err)
	}
	path := filepath.Join(dir, logName)
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		aside := run.EarlierPart(path, len(run.EarlierParts(path))+1)
		if l.file == nil {
			aside = fmt.Sprintf("%s.%d", path, len(earlierLogs(dir))+1)
		}
		if err := os.Rename(path, aside); err != nil {
			return nil, fmt.Errorf("cannot save the log: %w", err)
		}
	}
	if l.file, err = run.CreateLog(path, l.limit); err != nil {
		return nil, err
	}
	return maskedLog{WriteCloser: masker.Writer(l.file), file: l.file}, nil
}

func earlierLogs(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // A folder that cannot be read has none to offer.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), logName+".") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// describe tells the outcome where the log is, and what it lacks.
func (l *logFile) describe(outcome *Outcome) {
	if !outcome.Created || l.file != nil && outcome.Witness == "" {
		return
	}
	dir, err := l.dir()
	path := filepath.Join(dir, logName)
	if _, missing := os.Stat(path); err != nil || missing != nil {
		return
	}
	outcome.LogFile = path
	gaps := slices.Clone(outcome.LogGaps)
	switch {
	case outcome.Witness == "":
		gaps = append(gaps, "it ends where the daemon stopped")
	case l.file != nil && l.file.Dropped() > 0:
		gaps = append(gaps, run.DroppedWarning("log", l.file.Dropped()))
	}
	for _, earlier := range earlierLogs(dir) {
		if len(outcome.LogGaps) == 0 {
			outcome.warn(os.Remove(earlier))
		} else {
			gaps = append(gaps, "what was read before the daemon stopped is in "+earlier)
		}
	}
	outcome.LogGaps = gaps
}

package service

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"saltbridge/saltbridge/content"
	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/systemd"
)

const ledgerFormat = 1

// Ledger remembers what each unit was started with, one file per unit.
type Ledger struct{ Dir string }

// inputs is what a run starts with.
type inputs struct {
	Program string `json:"program,omitempty"`
	// Definition is a hash of the unit file and its drop-ins.
	Definition string `json:"definition,omitempty"`
	// Files maps paths to hashes.
	Files map[string]string `json:"files,omitempty"`
	// Optional does the same for files that need not exist.
	Optional map[string]string `json:"optional,omitempty"`
}

type entry struct {
	Format     int    `json:"format"`
	Invocation string `json:"invocation"`
	inputs
	// Executable is what its main process ran, which a wrapper may have chosen.
	Executable executable `json:"executable,omitzero"`
	// Proof is the caller's note of what it saw this invocation do.
	Proof string `json:"proof,omitempty"`
	// Next is written before a launch, and holds for any later invocation. So
	// a crash after the launch does not lead to a second one.
	Next *inputs `json:"next,omitempty"`
}

// Inspection compares a unit's run with what is on disk now.
type Inspection struct {
	// Binary is the path of the unit's binary, if it was replaced.
	Binary string
	// Changed lists the files that differ from what the run started with.
	Changed []string
	// Unrecorded lists the files that there is nothing to compare with, and
	// Absent those that do not exist.
	Unrecorded, Absent []string
	// Redefined says that the unit's own files differ from what the run started
	// with. systemd sees that only if their modification times have grown.
	Redefined bool
	// Warnings says what was lost with a damaged entry, which the next write replaces.
	Warnings []string

	path      string
	stored    entry
	then, now inputs
	// unseenFor is the uptime of a run that something else started since the entry was written.
	unseenFor time.Duration
}

// Inspect reads the unit's entry, its process and the files, and writes nothing.
func (l Ledger) Inspect(s systemd.Status, files []string) (*Inspection, error) {
	in := &Inspection{path: l.path(s.Unit)}
	if err := in.load(); err != nil {
		return nil, err
	}
	in.then = in.stored.inputs
	sameRun := in.stored.Invocation == s.Invocation
	if !sameRun && in.stored.Next != nil {
		in.then = *in.stored.Next
	} else if !sameRun && !s.OneShot {
		in.unseenFor = s.Uptime
	}
	in.now = inputs{Program: programIdentity(s.Program), Definition: hashDefinition(s), Files: map[string]string{}}
	in.now.Optional = map[string]string{}
	in.then.Definition = cmp.Or(in.then.Definition, in.now.Definition)
	in.Redefined = in.then.Definition != in.now.Definition
	if IsScript(s.Program) && !s.OneShot {
		files = append(slices.Clip(files), s.Program)
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(files))) {
		hash, err := content.Hash(path)
		if err != nil {
			return nil, err
		}
		in.now.Files[path] = hash
		earlier, known := in.then.Files[path]
		switch {
		case known && in.differs(path, earlier, hash), !known && in.writtenSinceStart(path, s):
			in.Changed = append(in.Changed, path)
		case !known && path != s.Program:
			in.Unrecorded = append(in.Unrecorded, path)
		}
		if hash == content.Absent {
			in.Absent = append(in.Absent, path)
		}
	}
	var err error
	in.Binary, err = in.staleBinary(s, sameRun)
	return in, err
}

// differs also doubts a file that is as recorded but was written during an
// unseen run, which may have started with an edit that has since been undone.
func (in *Inspection) differs(path, earlier, now string) bool {
	return earlier != now || in.unseenFor > 0 && writtenWithin(path, in.unseenFor)
}

// writtenSinceStart judges a file that the entry does not list by its time, which is all there is to go by.
func (in *Inspection) writtenSinceStart(path string, s systemd.Status) bool {
	_, knownAsOptional := in.then.Optional[path]
	return !knownAsOptional && s.Active() && !s.OneShot && writtenWithin(path, s.Uptime)
}

func (in *Inspection) staleBinary(s systemd.Status, sameRun bool) (string, error) {
	_, err := os.Stat(procPath(s.MainPID, "exe"))
	if errors.Is(err, fs.ErrPermission) {
		return "", fmt.Errorf("cannot tell which binary %s runs: %w", s.Unit, err)
	}
	if err != nil {
		return "", nil
	}
	if path := in.executable(s).replaced(s.MainPID); path != "" {
		return path, nil
	}
	// The running file is still in its place, but ExecStart may lead elsewhere
	// now: a link was turned, or the file was moved aside.
	if in.now.Program == "" || in.now.Program == in.then.Program || runs(s.MainPID, s.Program) {
		return "", nil
	}
	if sameRun && in.then.Program != "" {
		return s.Program, nil
	}
	// Without an entry, only its name tells that the process is the program
	// itself, and not something that a wrapper went on to run.
	line := commandLine(s.MainPID)
	if line != nil && len(s.Arguments) > 0 && line[0] == s.Arguments[0] && !IsScript(s.Program) {
		return s.Program, nil
	}
	return "", nil
}

// executable keeps the path that the run's binary had before it was moved.
func (in *Inspection) executable(s systemd.Status) executable {
	now := executableOf(s.MainPID)
	if in.stored.Invocation == s.Invocation && in.stored.Executable.Inode == now.Inode {
		return in.stored.Executable
	}
	return now
}

// Proof is what Settle was given for this same run, if anything.
func (in *Inspection) Proof(s systemd.Status) string {
	if in.stored.Invocation != s.Invocation {
		return ""
	}
	return in.stored.Proof
}

// BeforeLaunch notes what the run after this one will start with.
func (in *Inspection) BeforeLaunch(s systemd.Status) error {
	// The new run also reads the files that other calls asked about.
	for path := range in.then.Files {
		if _, hashed := in.now.Files[path]; !hashed {
			in.now.Files[path], _ = content.Hash(path)
		}
	}
	in.carryOptional()
	err := in.save(entry{Invocation: s.Invocation, inputs: in.then, Executable: in.executable(s), Next: new(in.now)})
	in.then = in.now
	return err
}

// Settle notes that the run started with what was inspected.
func (in *Inspection) Settle(s systemd.Status, proof string) error {
	started := inputs{
		Program: in.now.Program, Definition: in.then.Definition,
		Files: merged(in.then.Files, in.now.Files), Optional: merged(in.then.Optional, in.now.Optional),
	}
	return in.save(entry{
		Invocation: s.Invocation, inputs: started,
		Executable: in.executable(s), Proof: cmp.Or(proof, in.Proof(s)),
	})
}

// Forget removes a unit's entry.
func (l Ledger) Forget(unit string) error { return durable.Remove(l.path(unit)) }

// Lists reports whether the unit's entry says what a file held at its start.
func (l Ledger) Lists(unit, file string) bool {
	in := &Inspection{path: l.path(unit)}
	if in.load() != nil {
		return false
	}
	_, listed := cmp.Or(in.stored.Next, &in.stored.inputs).Files[file]
	return listed
}

func (l Ledger) path(unit string) string { return filepath.Join(l.Dir, unit+".json") }

func (in *Inspection) load() error {
	err := durable.ReadJSON(in.path, ledgerFormat, &in.stored)
	if errors.Is(err, durable.ErrDamaged) || err == nil && in.stored.Format == 0 {
		in.stored = entry{}
		in.Warnings = []string{in.path + " was damaged, so it is not known which files the unit was started with"}
		return nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (in *Inspection) save(e entry) error {
	e.Format = ledgerFormat
	if reflect.DeepEqual(e, in.stored) {
		return nil
	}
	if err := durable.WriteJSON(in.path, e); err != nil {
		return fmt.Errorf("cannot write %s: %w", in.path, err)
	}
	in.stored = e
	return nil
}

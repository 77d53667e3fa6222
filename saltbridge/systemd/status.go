package systemd

import (
	"context"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

var (
	unitNamePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9:_.\\-]*(@[A-Za-z0-9:_.@\\-]+)?\.[a-z]+$`)
	unitTypes       = []string{
		".service", ".socket", ".target", ".timer", ".path", ".mount", ".automount", ".swap", ".slice", ".scope", ".device",
	}
)

// UnitName checks a name, and adds ".service" to one without a type.
func UnitName(name string) (string, error) {
	full := name
	if !slices.Contains(unitTypes, filepath.Ext(name)) {
		full += ".service"
	}
	if len(full) > 255 || !unitNamePattern.MatchString(full) {
		return "", fmt.Errorf("%q is not a unit's name, which has only letters, digits and :_.-@", name)
	}
	return full, nil
}

// Status is one reading of a unit.
type Status struct {
	// Unit is the unit's own name, also when it was asked for by an alias.
	Unit                             string
	LoadState, ActiveState, SubState string
	// File is the unit file that systemd read.
	File string
	// Invocation names the unit's latest run.
	Invocation string
	// Busy says that a job for the unit is queued or running.
	Busy    bool
	MainPID int
	// Program and Arguments are the first ExecStart, with variables unexpanded.
	// Program is empty when the unit has a root directory of its own.
	Program   string
	Arguments []string
	// Uptime is how long the unit has been active.
	Uptime time.Duration
	// Result is "success", or how the latest run failed.
	Result     string
	ExitStatus int

	// DropIns are the drop-in files that systemd read.
	DropIns []string
	// Outdated says that systemd has noticed a change to the unit's files.
	Outdated bool
	OneShot  bool
	// ConditionUnmet says that a condition kept the latest start from running.
	ConditionUnmet bool
	// Began is a time before the latest run could print anything.
	Began time.Time

	loadError               string
	exited, killed, remains bool
}

// Status reads a unit's state, and loads the unit if need be.
func (m *Manager) Status(ctx context.Context, unit string) (Status, error) {
	var path dbus.ObjectPath
	var all map[string]dbus.Variant
	err := m.call(ctx, "LoadUnit", unit).Store(&path)
	if err == nil {
		err = m.callObject(ctx, path, "org.freedesktop.DBus.Properties.GetAll", "").Store(&all)
	}
	if err != nil {
		return Status{}, fmt.Errorf("cannot read the state of %s: %w", unit, err)
	}
	return statusOf(all), nil
}

// property is the zero value for a property that this type of unit lacks.
func property[T any](all map[string]dbus.Variant, name string) T {
	value, _ := all[name].Value().(T)
	return value
}

func member[T any](structure []any, index int) (value T) {
	if index < len(structure) {
		value, _ = structure[index].(T)
	}
	return value
}

func statusOf(all map[string]dbus.Variant) Status {
	// The si_code of a child that ended by itself; higher codes mean a signal.
	const childExited = 1
	exitCode := property[int32](all, "ExecMainCode")
	s := Status{
		Unit:           property[string](all, "Id"),
		LoadState:      property[string](all, "LoadState"),
		ActiveState:    property[string](all, "ActiveState"),
		SubState:       property[string](all, "SubState"),
		File:           property[string](all, "FragmentPath"),
		Invocation:     hex.EncodeToString(property[[]byte](all, "InvocationID")),
		Busy:           member[uint32](property[[]any](all, "Job"), 0) != 0,
		MainPID:        int(property[uint32](all, "MainPID")),
		Result:         property[string](all, "Result"),
		ExitStatus:     int(property[int32](all, "ExecMainStatus")),
		DropIns:        property[[]string](all, "DropInPaths"),
		Outdated:       property[bool](all, "NeedDaemonReload"),
		loadError:      member[string](property[[]any](all, "LoadError"), 1),
		exited:         exitCode == childExited,
		remains:        property[bool](all, "RemainAfterExit"),
		OneShot:        property[string](all, "Type") == "oneshot",
		killed:         exitCode > childExited,
		ConditionUnmet: property[uint64](all, "ConditionTimestampMonotonic") != 0 && !property[bool](all, "ConditionResult"),
		// systemd stamps the start itself only after the fork, by when a quick program has had its say.
		Began: time.UnixMicro(int64(property[uint64](all, "ConditionTimestamp"))),
	}
	if commands := property[[][]any](all, "ExecStart"); len(commands) > 0 {
		s.Arguments = member[[]string](commands[0], 1)
		if property[string](all, "RootDirectory")+property[string](all, "RootImage") == "" {
			s.Program = locateProgram(member[string](commands[0], 0))
		}
	}
	var now unix.Timespec
	if s.Active() && unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) == nil {
		since := time.Duration(property[uint64](all, "ActiveEnterTimestampMonotonic")) * time.Microsecond
		s.Uptime = time.Duration(now.Nano()) - since
	}
	return s
}

// Active reports whether the unit is up.
func (s Status) Active() bool {
	return s.ActiveState == "active" || s.ActiveState == "reloading" || s.ActiveState == "refreshing"
}

// Running reports whether the unit is up, or on its way up.
func (s Status) Running() bool {
	return s.Active() || s.ActiveState == "activating" && !s.BetweenRuns()
}

// Stopped reports whether the unit is down, cleanly or not.
func (s Status) Stopped() bool { return s.ActiveState == "inactive" || s.ActiveState == "failed" }

// BetweenRuns reports whether systemd is about to restart the unit.
func (s Status) BetweenRuns() bool { return strings.Contains(s.SubState, "auto-restart") }

// State is as systemctl prints it: "active (running)".
func (s Status) State() string { return fmt.Sprintf("%s (%s)", s.ActiveState, s.SubState) }

// Usable explains why systemd would refuse to start the unit.
func (s Status) Usable() error {
	switch s.LoadState {
	case "loaded":
		return nil
	case "not-found":
		return fmt.Errorf("cannot start %s: %w; check the name, or install its unit file first", s.Unit, ErrNoUnit)
	case "masked":
		return fmt.Errorf("cannot start %s: %w: it is masked", s.Unit, ErrUnusable)
	}
	return fmt.Errorf("cannot start %s: %w: %s", s.Unit, ErrUnusable, s.loadError)
}

// Ending says how the latest run ended.
func (s Status) Ending() string {
	switch {
	case s.Result == "timeout":
		return "timed out"
	case s.killed:
		return "was killed by " + unix.SignalName(unix.Signal(s.ExitStatus))
	case s.exited && (s.ExitStatus != 0 || s.Result == "success"):
		return fmt.Sprintf("exited with status %d", s.ExitStatus)
	}
	return fmt.Sprintf("ended with the result %q", s.Result)
}

// Succeeded reports whether a one-shot unit's latest start went well.
func (s Status) Succeeded() bool {
	ranAndLeft := !s.remains && s.exited && s.Result == "success"
	return s.Active() || s.ActiveState == "inactive" && (ranAndLeft || s.ConditionUnmet)
}

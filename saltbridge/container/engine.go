package container

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"strings"
	"time"

	"saltbridge/saltbridge/container/relay"
)

var (
	// ErrUnsupported is a part of a Spec that the engine cannot honour.
	ErrUnsupported = errors.New("not supported")
	// ErrNeverStarted is Recover's word that the command did not run, and will not.
	ErrNeverStarted = errors.New("the container was never started")
	// ErrNoSource is a read-only bind of something that is not there.
	ErrNoSource = errors.New("it does not exist")
	// ErrLost says that the command may have run, and its outcome is gone.
	ErrLost = errors.New("its outcome is unknown, and it was not repeated")
)

// The labels on each container, and on each pod.
const (
	InstanceLabel = "saltbridge.instance"
	JobLabel      = "saltbridge.job"
	RunLabel      = "saltbridge.run"
)

// Engine is Docker or containerd, for one run. Each step may be repeated, by
// this process or by another.
type Engine interface {
	// Check refuses what the engine cannot do, and changes nothing.
	Check(spec *Spec) error

	lacksSource(ctx context.Context, mount Mount) (bool, error)
	createSource(ctx context.Context, mount Mount) error
	// create leaves the container ready to start.
	create(ctx context.Context, run *Run, spec *Spec) error
	// attach opens the streams of a container that has not exited.
	attach(ctx context.Context, run *Run, stdin bool) (relay.Streams, error)
	// cutShort reports whether streams that closed at that time may lack output.
	cutShort(ctx context.Context, run *Run, ended time.Time) bool
	inspect(ctx context.Context, run *Run) (status, error)
	// start fails with an outage only when it is safe to call again.
	start(ctx context.Context, run *Run) error
	// wait returns when there is a reason to inspect again.
	wait(ctx context.Context, run *Run) error
	signal(ctx context.Context, run *Run, name string) error
	// keepsExit reports whether inspect gives the exit until remove, even after a reboot.
	keepsExit() bool
	// saveLogs has the engine give up the last of the output, after the exit.
	saveLogs(ctx context.Context, run *Run) error
	// walk visits a path after saveLogs. A missing one is fs.ErrNotExist.
	walk(ctx context.Context, run *Run, source string, visit visitor) error
	// look lends a way to inspect paths, after saveLogs.
	look(ctx context.Context, run *Run, use func(lstat) error) error
	// remove kills the container and deletes all of it. Absence is no error.
	remove(ctx context.Context, run *Run) error
	// isOutage reports whether the error came from the engine being away.
	isOutage(err error) bool
}

type phase int

const (
	gone phase = iota
	created
	running
	exited
)

type status struct {
	phase phase
	exit  Exit
}

// Exit is how a container ended.
type Exit struct {
	Code int `json:"code"`
	// OutOfMemory is true when the kernel killed any of its processes for that.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

// Run is all that another process needs to take over. It holds no arguments.
type Run struct {
	// Name is the container's, and is never used again.
	Name     string `json:"name"`
	Instance string `json:"instance"`
	Job      string `json:"job"`
	// Dir receives the logs.
	Dir string `json:"dir"`
	// StopSignal is sent at a timeout or cancel, and SIGKILL after StopTimeout.
	StopSignal  string        `json:"stop_signal"`
	StopTimeout time.Duration `json:"stop_timeout"`
	// Streams is nil in the record of a run without a relay, whose engine keeps its output.
	Streams *Streams `json:"streams,omitempty"`

	// Created is saved before the first attempt to start.
	Created bool `json:"created,omitempty"`
	// Stopped is saved before StopSignal is sent, since a command that handles
	// the signal may exit 0 with its work half done.
	Stopped bool `json:"stopped,omitempty"`
	// Exit is saved before the engine is allowed to forget it.
	Exit *Exit `json:"exit,omitempty"`
	// Finished is saved when only the removal remains.
	Finished bool `json:"harvested,omitempty"`
}

// NewName returns a name for a Run.
func NewName() string { return "saltbridge-" + strings.ToLower(rand.Text()[:16]) }

func (r *Run) labels(spec *Spec) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, spec.Labels)
	labels[InstanceLabel], labels[JobLabel], labels[RunLabel] = r.Instance, r.Job, r.Name
	return labels
}

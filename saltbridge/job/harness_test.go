package job

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/statedir"
)

const patience = time.Minute

type workArgs struct {
	Name     string `arg:"name"`
	Value    string `arg:"value"`
	Password string `arg:"password,secret"`
}

// world is a state folder and what its operations act on. Each "process" is an
// engine of its own.
type world struct {
	t   *testing.T
	dir *statedir.Dir
	// apply is the body of every Apply, and recovered of every Recover.
	apply     func(ctx context.Context, call *op.Call, args *workArgs) error
	recovered func(ctx context.Context, facts op.Facts) (op.Result, error)
	applied   atomic.Int64

	mu     sync.Mutex
	values map[string]string
	log    bytes.Buffer
}

func newWorld(t *testing.T) *world {
	dir, err := statedir.Open(t.TempDir() + "/state")
	if err != nil {
		t.Fatal(err)
	}
	return &world{t: t, dir: dir, values: map[string]string{}, apply: func(context.Context, *op.Call, *workArgs) error { return nil }}
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

// declare makes an operation that sets a name to a value.
func (w *world) declare(info op.Info, recovers bool) *op.Operation {
	info.Help, info.Timeout = "Set a value.", patience
	spec := op.Spec[workArgs]{Info: info, Plan: func(_ context.Context, call *op.Call, args *workArgs) (*op.Plan, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		old := w.values[args.Name]
		if old == args.Value && info.Kind == op.State {
			return &op.Plan{}, nil
		}
		result := op.Result{Changes: map[string]any{args.Name: op.Change{Old: old, New: args.Value}}}
		var atRisk map[string]any
		if info.Kind == op.State && !recovers {
			atRisk = result.Changes
		}
		return &op.Plan{Result: result, AtRisk: atRisk, Apply: func(ctx context.Context) (op.Result, error) {
			w.applied.Add(1)
			if err := w.apply(ctx, call, args); err != nil {
				return op.Result{}, err
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			w.values[args.Name] = args.Value
			return result, nil
		}}, nil
	}}
	if !info.JoinsByContent {
		spec.Locks = func(args *workArgs) []string { return []string{"value:" + args.Name} }
	}
	if recovers {
		spec.Recover = func(ctx context.Context, _ *op.Call, facts op.Facts) (op.Result, error) {
			return w.recovered(ctx, facts)
		}
	}
	return op.Declare(spec)
}

type process struct {
	*Engine
	t *testing.T
}

func (w *world) start(adjust ...func(*Options)) process {
	var engine *Engine
	catalogue := op.Catalogue{}
	catalogue.Add(Operations(func() *Engine { return engine })...)
	catalogue.Add(
		w.declare(op.Info{Function: "set", Kind: op.State, Redelivers: true}, true),
		w.declare(op.Info{Function: "mark", Kind: op.State}, false),
		w.declare(op.Info{Function: "run", Kind: op.Action, JoinsByContent: true}, true),
		w.declare(op.Info{Function: "poke", Kind: op.Action}, false),
	)
	options := Options{Dir: w.dir, Catalogue: catalogue, Log: slog.New(slog.NewTextHandler(w, nil)), MaxJobs: 8, History: 100}
	for _, change := range adjust {
		change(&options)
	}
	engine, err := Open(options)
	if err != nil {
		w.t.Fatal(err)
	}
	p := process{engine, w.t}
	w.t.Cleanup(p.exit)
	return p
}

// exit leaves the store as a crash during Apply would.
func (p process) exit() {
	p.Stop(0, op.ErrShutdown)
	_ = p.Close()
}

func call(id, function, name, value string) Submission {
	args := map[string]any{"name": name}
	if value != "" {
		args["value"] = value
	}
	return Submission{ID: id, Function: function, Args: args}
}

func (p process) do(submission Submission) Outcome {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	outcome, err := p.Do(ctx, submission, func(op.Progress) {})
	if err != nil {
		p.t.Errorf("%s: %v", submission.ID, err)
	}
	return outcome
}

func (p process) begin(submission Submission) string {
	p.t.Helper()
	submission.Async = true
	outcome := p.do(submission)
	if outcome.Failed() {
		p.t.Fatal(outcome.Comment)
	}
	return outcome.Data["job"].(string)
}

func (p process) ask(function, id string) Outcome {
	p.t.Helper()
	return p.do(call(NewID(), function, id, ""))
}

// awaitProgress returns once the job has reported this message.
func (p process) awaitProgress(id, message string) {
	p.t.Helper()
	for job := p.inMemory(id); ; {
		progress, progressed := job.latest()
		if progress.Message == message {
			return
		}
		select {
		case <-progressed:
		case <-time.After(patience):
			p.t.Fatalf("%s reports %q, not %q", id, progress.Message, message)
		}
	}
}

// hold makes the Apply of the value "slow" record facts, report "held", and
// block until release is called or its context ends.
func (w *world) hold() (release func()) {
	gate := make(chan struct{})
	w.apply = func(ctx context.Context, call *op.Call, args *workArgs) error {
		if args.Value != "slow" {
			return nil
		}
		if err := call.Record("facts of " + args.Name); err != nil {
			return err
		}
		call.Progressf("held")
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return func() { close(gate) }
}

func change(old, value string) map[string]any { return map[string]any{"old": old, "new": value} }

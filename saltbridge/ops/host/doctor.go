package host

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"saltbridge/saltbridge/op"
)

// checkupTime bounds each of the doctor's checks.
const checkupTime = 5 * time.Second

// finding is the outcome of one check.
type finding struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

func findingOK(format string, args ...any) finding {
	return finding{Status: "ok", Detail: fmt.Sprintf(format, args...)}
}

// findingAbsent is for what a host may well do without.
func findingAbsent(detail, remedy string) finding {
	return finding{Status: "absent", Detail: detail, Remedy: remedy}
}

func findingProblem(cause any, remedy string, args ...any) finding {
	return finding{Status: "problem", Detail: fmt.Sprint(cause), Remedy: fmt.Sprintf(remedy, args...)}
}

func (f *Family) doctorOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[struct{}]{
		Info: op.Info{
			Function: "doctor", Kind: op.Query, Timeout: 30 * time.Second,
			Help: "Check what saltbridge depends on, and give the remedy for each problem.\n\n" +
				"It looks at the socket, the state folder, free space, Docker, containerd, systemd and the kubeconfig. " +
				"`data.checks` has each `check` with its `status`, `detail` and `remedy`. " +
				"What a host does not have is `absent`; only a `problem` fails the call. " +
				"On the command line it also works when the daemon is down.",
		},
		Plan: func(ctx context.Context, _ *op.Call, _ *struct{}) (*op.Plan, error) {
			findings := f.examine(ctx)
			var problems []string
			for _, found := range findings {
				if found.Status == "problem" {
					problems = append(problems, fmt.Sprintf("\n%s: %s\n  remedy: %s", found.Check, found.Detail, found.Remedy))
				}
			}
			plan := &op.Plan{Result: op.Result{Comment: "No problems found.", Data: map[string]any{"checks": findings}}}
			if len(problems) > 0 {
				return plan, op.Errorf(op.Unhealthy, "problems found: %d%s", len(problems), strings.Join(problems, ""))
			}
			return plan, nil
		},
	})}
}

func (f *Family) examine(ctx context.Context) []finding {
	checks := []struct {
		name string
		run  func(context.Context) finding
	}{
		{"socket", f.examineSocket},
		{"state_dir", f.examineStateDir},
		{"free_space", f.examineFreeSpace},
		{"docker", f.examineDocker},
		{"containerd", f.examineContainerd},
		{"systemd", examineSystemd},
		{"kubeconfig", f.examineKubeconfig},
	}
	ctx, cancel := context.WithTimeout(ctx, checkupTime)
	defer cancel()
	findings := make([]finding, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() {
			findings[i] = check.run(ctx)
			findings[i].Check = check.name
		})
	}
	running.Wait()
	return findings
}

package host

import (
	"context"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/op"
)

// checkTime bounds each of the doctor's checks.
const checkTime = 5 * time.Second

// doctorRow is a finding in the doctor's own words.
type doctorRow struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// doctorStatus calls "absent" what a host may well do without.
var doctorStatus = map[check.Verdict]string{check.Passed: "ok", check.Skipped: "absent", check.Failed: "problem"}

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
		Plan: f.planDoctor,
	})}
}

func (f *Family) planDoctor(ctx context.Context, _ *op.Call, _ *struct{}) (*op.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	report := check.Look(ctx, []check.Check{
		{Name: "socket", Look: f.checkSocket},
		{Name: "state_dir", Look: f.checkStateDir},
		{Name: "free_space", Look: f.checkFreeSpace},
		{Name: "docker", Look: f.checkDocker},
		{Name: "containerd", Look: f.checkContainerd},
		{Name: "systemd", Look: checkSystemd},
		{Name: "kubeconfig", Look: f.checkKubeconfig},
	})
	var rows []doctorRow
	var problems []string
	for _, found := range report {
		rows = append(rows, doctorRow{Check: found.Check, Status: doctorStatus[found.Verdict], Detail: found.Detail, Remedy: found.Remedy})
		if found.Verdict == check.Failed {
			problems = append(problems, fmt.Sprintf("\n%s: %s\n  remedy: %s", found.Check, found.Detail, found.Remedy))
		}
	}
	plan := &op.Plan{Result: op.Result{Comment: "No problems found.", Data: map[string]any{"checks": rows}}}
	if len(problems) > 0 {
		return plan, op.Errorf(op.Unhealthy, "problems found: %d%s", len(problems), strings.Join(problems, ""))
	}
	return plan, nil
}

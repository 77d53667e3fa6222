package controlplane

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/reboot"
	"saltbridge/saltbridge/wait"
)

const (
	// rebootTurn is how long other nodes leave their members of etcd alone, unless
	// the next daemon ends it sooner. A member serves until late in a slow shutdown.
	rebootTurn = 10 * time.Minute
	// afterBoot is how long the network, or the only member, has to come up for that.
	afterBoot = time.Minute
	// afterFailure is how long ending the turn may hold up a failure's report.
	afterFailure = 5 * time.Second
)

var turnPace = wait.Every(time.Second)

type rebootArgs struct {
	IfNeeded      bool          `arg:"if_needed" help:"Reboot only if reboot_needed says so."`
	MaxDelay      time.Duration `arg:"max_delay" default:"5m" help:"How long the calling process has to end and deliver its result. The host then reboots all the same."`
	AllowDowntime bool          `arg:"allow_downtime" help:"Reboot a member of an etcd that is too small to spare one."`
	EtcdArgs
}

// rebootFacts let the next daemon tell a new boot from a restart of the daemon.
type rebootFacts struct {
	BootID string `json:"boot_id"`
	// Begun says that systemd was about to be asked.
	Begun bool `json:"begun,omitempty"`
	// Etcd is where the job holds its turn, if it does.
	Etcd etcd.Target `json:"etcd,omitzero"`
}

type rebootChanges struct {
	BootID op.Change `json:"boot_id"`
}

func (f *Family) rebootOperations() []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[rebootArgs]{
			Info: op.Info{
				Function: "reboot", Kind: op.Action, Timeout: 30 * time.Minute,
				Codes: map[error]op.Code{
					reboot.ErrNoSystemd: op.Unavailable, etcd.ErrQuorum: op.Refused,
					etcd.ErrInvalid: op.BadArgument,
				},
				Help: `Reboot this host in order, once the caller has its answer.

Like a background call it returns the id of a job, and "wait" gives that job's
outcome after the boot. The job succeeds only with a new boot id. On a host that
runs a member of etcd, it is refused unless the quorum can spare that member.`,
				Example: "if_needed=true",
			},
			Locks:   func(*rebootArgs) []string { return []string{"reboot"} },
			Plan:    f.planReboot,
			Recover: recoverReboot,
		}),
		op.Declare(op.Spec[struct{}]{
			Info: op.Info{
				Function: "reboot_needed", Kind: op.Query, Timeout: 2 * time.Minute,
				Help: "Say whether installed packages wait for a reboot.\n\nThe data has `needed`, the `reasons` and the `boot_id`.",
			},
			Plan: planRebootNeeded,
		}),
	}
}

func planRebootNeeded(ctx context.Context, _ *op.Call, _ *struct{}) (*op.Plan, error) {
	reasons, err := reboot.Reasons(ctx, "/")
	if err != nil {
		return nil, err
	}
	id, err := reboot.BootID()
	result := op.Result{Comment: "No reboot is needed.", Data: map[string]any{"needed": len(reasons) > 0, "reasons": reasons, "boot_id": id}}
	if len(reasons) > 0 {
		result.Comment = "A reboot is needed: " + strings.Join(reasons, "; ") + "."
	}
	return &op.Plan{Result: result}, err
}

func (f *Family) planReboot(ctx context.Context, call *op.Call, args *rebootArgs) (*op.Plan, error) {
	if args.IfNeeded {
		if plan, err := planRebootNeeded(ctx, call, nil); err != nil || plan.Data["needed"] == false {
			return plan, err
		}
	}
	if err := reboot.CheckPossible(); err != nil {
		return nil, err
	}
	if call.Detach == nil && !call.Test {
		return nil, op.Errorf(op.BadArgument, "only the daemon can see a reboot through, so it cannot go with --local")
	}
	findEtcd := args.finder(f.Cluster, call)
	id, err := reboot.BootID()
	if err == nil {
		_, err = args.checkEtcd(ctx, findEtcd)
	}
	if err != nil {
		return nil, err
	}
	return &op.Plan{
		Result:       op.Result{Comment: "Would reboot.", Changes: op.ChangesOf(rebootChanges{op.Change{Old: id, New: "a new one"}})},
		RecordsFirst: true,
		Apply:        func(ctx context.Context) (op.Result, error) { return op.Result{}, args.apply(ctx, call, findEtcd, id) },
	}, nil
}

func (a *rebootArgs) apply(ctx context.Context, call *op.Call, findEtcd etcdFinder, bootID string) error {
	if err := call.Record(rebootFacts{BootID: bootID}); err != nil {
		return err
	}
	call.Progressf("waiting for the caller to deliver its result")
	delay, stop := context.WithTimeout(ctx, a.MaxDelay)
	defer stop()
	if call.Detach(delay); ctx.Err() != nil {
		return fmt.Errorf("the host was not rebooted: %w", ctx.Err())
	}
	facts := rebootFacts{BootID: bootID, Begun: true}
	var err error
	if facts.Etcd, err = a.takeTurn(ctx, call, findEtcd); err == nil {
		err = call.Record(facts)
	}
	if err == nil {
		err = beginReboot(ctx, call)
	}
	if !errors.Is(err, op.ErrNotStopped) && !op.ShuttingDown(ctx) {
		endTurn(context.WithoutCancel(ctx), facts.Etcd, afterFailure)
	}
	return err
}

// checkEtcd returns the cluster if this host is a member whose turn must be taken.
func (a *rebootArgs) checkEtcd(ctx context.Context, find etcdFinder) (etcd.Target, error) {
	target, err := find()
	if errors.Is(err, etcd.ErrNotConfigured) {
		return etcd.Target{}, nil
	}
	if err != nil {
		return etcd.Target{}, err
	}
	cluster, err := target.Inspect(ctx)
	if errors.Is(err, etcd.ErrInvalid) && len(a.Endpoints) > 0 {
		return etcd.Target{}, err
	}
	if target.LocalMember == "" && err == nil {
		target.LocalMember = cluster.OnThisHost(ctx)
	}
	isMember := target.LocalMember != "" || err != nil && target.ListensOnThisHost(ctx)
	if !isMember || err != nil && a.AllowDowntime {
		return etcd.Target{}, nil
	}
	if err != nil {
		return etcd.Target{}, fmt.Errorf("%w: %w; set allow_downtime=true to reboot all the same", etcd.ErrQuorum, err)
	}
	self, err := cluster.Find(target.LocalMember)
	if err == nil {
		err = cluster.MayStop(self, a.AllowDowntime)
	}
	if err != nil || !cluster.HasQuorum() {
		return etcd.Target{}, err
	}
	// After the boot, the others answer long before this one.
	for _, member := range cluster.Members {
		target.Endpoints = append(target.Endpoints, member.Endpoint)
	}
	return target, nil
}

// takeTurn looks again once no other node can decide to stop its member.
func (a *rebootArgs) takeTurn(ctx context.Context, call *op.Call, find etcdFinder) (etcd.Target, error) {
	target, err := a.checkEtcd(ctx, find)
	if err != nil || target.LocalMember == "" {
		return target, err
	}
	var lastTaken time.Time
	mayPass := func(err error) bool {
		call.Progressf("%v", err)
		if errors.Is(err, etcd.ErrTurnTaken) {
			lastTaken = time.Now()
		}
		// The other member may have been the leader, and there is no answer during the election.
		return time.Since(lastTaken) < etcd.SettleTime
	}
	err = turnPace.Retry(ctx, mayPass, func() error { return target.TakeTurn(ctx, turnHolder(target), rebootTurn) })
	if err != nil && ctx.Err() != nil {
		return target, kube.EndedWhile(ctx.Err(), fmt.Sprintf("the host was not rebooted, since %v", err))
	}
	switch {
	case errors.Is(err, etcd.ErrNoWrites) && !a.AllowDowntime:
		return target, fmt.Errorf("%w: other nodes cannot be kept from stopping theirs, since %w; "+
			"mend that, or set allow_downtime=true and reboot one node at a time", etcd.ErrQuorum, err)
	case err != nil && !errors.Is(err, etcd.ErrNoWrites):
		return target, fmt.Errorf("the host was not rebooted, since %w; call reboot again", err)
	}
	_, err = a.checkEtcd(ctx, find)
	return target, err
}

func turnHolder(target etcd.Target) string { return "the reboot of " + target.LocalMember }

func endTurn(ctx context.Context, target etcd.Target, patience time.Duration) {
	if target.LocalMember == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	mayPass := func(err error) bool { return !errors.Is(err, etcd.ErrNoWrites) }
	// It also runs out by itself.
	_ = turnPace.Retry(ctx, mayPass, func() error { return target.EndTurn(ctx, turnHolder(target)) })
}

// beginReboot returns when the daemon stops, which leaves the job to the next.
func beginReboot(ctx context.Context, call *op.Call) error {
	call.Progressf("rebooting")
	// The shutdown may end systemctl before it has answered.
	if err := reboot.Begin(ctx); err != nil && !op.ShuttingDown(ctx) {
		return err
	}
	<-ctx.Done()
	return fmt.Errorf("systemd took the reboot, but the host is still up; see `systemctl list-jobs`: %w", op.ErrNotStopped)
}

func recoverReboot(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts rebootFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	id, err := reboot.BootID()
	switch {
	case err != nil:
		return op.Result{}, err
	case id != facts.BootID:
		endTurn(ctx, facts.Etcd, afterBoot)
		changes := rebootChanges{op.Change{Old: facts.BootID, New: id}}
		return op.Result{Comment: "The host has rebooted.", Changes: op.ChangesOf(changes), Data: map[string]any{"boot_id": id}}, nil
	case facts.Begun && reboot.IsUnderWay(ctx):
		<-ctx.Done()
	default:
		endTurn(ctx, facts.Etcd, afterFailure)
	}
	// Rebooting now, perhaps much later, would surprise everyone.
	return op.Result{}, op.Errorf(op.Interrupted, "the daemon was restarted, and the host has not rebooted; call reboot again")
}

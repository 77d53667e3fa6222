package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/systemd"
)

type kubeletArgs struct {
	ServiceArgs
	KubeletWait
	APIServerMoves bool   `arg:"api_server_moves" help:"The API server changes version with this kubelet, as on a hyperkube control node, so the version-skew policy is not checked."`
	Binary         string `arg:"binary,path" help:"The kubelet that the unit starts, to ask for its version. When unset: the unit's ExecStart, or what runs behind a wrapper."`
}

// KubeletWait is what a kubelet must show, beyond what any service must.
type KubeletWait struct {
	Node      string `arg:"node" help:"The node's name. When unset: the kubelet's --hostname-override, or the host's name."`
	Version   string `arg:"version" help:"The version that the node must report, as in '1.34' or 'v1.34.3'."`
	HealthURL string `arg:"health_url" help:"The kubelet's health endpoint. When unset: what its flags and configuration say."`
	kubeapi.KubeArgs
}

func (a *kubeletArgs) Validate() error {
	// The kubelet registers its name in lower case.
	a.Node = strings.ToLower(a.Node)
	if a.Version != "" {
		if err := kubelet.CheckVersion(a.Version); err != nil {
			return fmt.Errorf("argument \"version\": %w", err)
		}
	}
	if a.HealthURL != "" {
		if probe := kubeletHealthProbe(a.HealthURL); probe.Validate() != nil || !probe.Public() {
			return errors.New("argument \"health_url\": want an http:// or https:// URL without a password or a query")
		}
	}
	return a.ServiceArgs.Validate()
}

func (f *Family) kubeletOperations() []*op.Operation {
	declare := func(info op.Info) *op.Operation {
		info.Timeout, info.Codes = 5*time.Minute, units.Codes
		return op.Declare(op.Spec[kubeletArgs]{
			Info:  info,
			Locks: func(args *kubeletArgs) []string { return units.Lock(args.Name) },
			Plan: func(ctx context.Context, call *op.Call, args *kubeletArgs) (*op.Plan, error) {
				kubelet := &kubeletJob{family: f, call: call, args: args}
				plan, err := (&serviceJob{family: f, call: call, args: &args.ServiceArgs, always: info.Kind == op.Action, kubelet: kubelet}).plan(ctx)
				return kubelet.withNode(plan), err
			},
			Recover: f.recoverService,
		})
	}
	return []*op.Operation{
		declare(op.Info{
			Function: "ensure_kubelet", State: "kubelet_ready", Kind: op.State,
			Help: "Start the kubelet, and wait until the cluster has heard from it.\n\n" +
				"This is `service_ready`, and also: the kubelet's health endpoint answers, and the API server has a " +
				"Ready heartbeat from this very process, at `version` if that is given. An API server that is " +
				"restarting is waited out. A kubelet that would break the version-skew policy is not started.\n\n" +
				"It is also restarted when its kubeconfig or a certificate authority has changed, but not for its own rotation.\n\n" +
				"Without a `kubeconfig` here or in the daemon's configuration, the kubelet's own is used.",
			Example: "kubelet version=v1.34.3",
			StateExample: `kubelet:
  saltbridge.kubelet_ready:
    - version: '1.34'
    - restart_on:
      - /var/lib/kubelet/config.yaml`,
		}),
		declare(op.Info{
			Function: "restart_kubelet", Kind: op.Action,
			Help: "Restart the kubelet, and wait until the cluster has heard from it.\n\n" +
				"This is `ensure_kubelet` with a restart on every call.",
			Example: "kubelet",
		}),
	}
}

// kubeletJob decides whether a kubelet may be started.
type kubeletJob struct {
	family *Family
	call   *op.Call
	args   *kubeletArgs
	// node is the node's name, once guard has seen the unit.
	node string
}

// withNode names the node in a dry run, also in one that fails.
func (j *kubeletJob) withNode(plan *op.Plan) *op.Plan {
	if j.node != "" {
		plan = cmp.Or(plan, &op.Plan{Result: op.Result{Data: map[string]any{}}})
		plan.Data["node"] = j.node
	}
	return plan
}

const (
	// kubeletVersionTimeout allows for a large binary on a cold disk.
	kubeletVersionTimeout = 30 * time.Second
	// skewGlance is how long a start that may not wait asks the API server.
	skewGlance = 2 * time.Second
)

var errKubeletUnknown = errors.New("the unit starts it through a wrapper; name the kubelet as binary")

// guard fails what cannot end well before anything is stopped.
func (j *kubeletJob) guard(ctx context.Context, s *serviceSurvey) error {
	own, _ := kubelet.NodeName(kubeletCommandOf(s.status)) // The wait reports the error.
	j.node = cmp.Or(j.args.Node, own)
	client, clientErr := j.args.client(j.family, j.call, s.status)
	// A kubelet that joins a cluster writes its kubeconfig after it starts.
	mayAppear := errors.Is(clientErr, kube.ErrNoKubeconfig) || errors.Is(clientErr, fs.ErrNotExist)
	if clientErr != nil && (!mayAppear || s.status.Running() && j.args.Kubeconfig != "" && !j.call.Foresees()) {
		return clientErr
	}
	if !s.launches() && j.args.Version == "" {
		return nil
	}
	version, err := j.nextVersion(ctx, s)
	if err != nil || version == "" || !s.launches() || j.args.APIServerMoves {
		return err
	}
	// A stopped kubelet may be what starts the API server, and a restart of the
	// same binary cannot widen the skew. Neither has to wait for an answer.
	mustKnow := s.status.Running() && (s.inspection.Binary != "" || len(s.inspection.Changed) > 0 && systemd.IsScript(s.status.Program)) && !j.call.Test
	if !mustKnow {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, skewGlance)
		defer cancel()
	}
	var server string
	if err = clientErr; err == nil {
		server, err = client.ServerVersion(ctx)
	}
	switch {
	case err != nil && mustKnow:
		return fmt.Errorf("cannot check the version skew, so %s was not restarted: %w", s.status.Unit, kubeapi.Error(err))
	case err != nil:
		s.warnings = append(s.warnings, fmt.Sprintf("the version skew was not checked: %v", err))
	default:
		if err := kubelet.CheckSkew(version, server); err != nil {
			return fmt.Errorf("cannot start %s anew: %w; if the API server moves with it, set api_server_moves", s.status.Unit, err)
		}
	}
	return nil
}

// nextVersion is that of the kubelet that a start would run. It is empty if
// that is unknown, and need not be known.
func (j *kubeletJob) nextVersion(ctx context.Context, s *serviceSurvey) (string, error) {
	wanted := j.args.Version
	version, err := j.versionOnDisk(ctx, s.status)
	unknown := errors.Is(err, errKubeletUnknown)
	switch {
	case err == nil && (wanted == "" || kubelet.VersionMatches(version, wanted)):
		return version, nil
	case unknown && (wanted != "" || j.args.APIServerMoves):
		return wanted, nil
	case j.call.Foresees():
		if err == nil && !s.launches() {
			s.restartFor = []string{"it is not at version " + wanted}
		}
		s.warnings = append(s.warnings, "the kubelet on disk is not yet the one to run; an earlier state must install it")
		return wanted, nil
	case unknown && s.inspection.Binary == "":
		s.warnings = append(s.warnings, fmt.Sprintf("the version skew was not checked: %v", err))
		return "", nil
	case err != nil:
		return "", op.Errorf(op.Refused, "cannot tell the version of the kubelet on disk, so %s was left as it is: %w", s.status.Unit, err)
	}
	return "", op.Errorf(op.Refused, "cannot bring %s to version %s: the kubelet on disk is %s", s.status.Unit, wanted, version)
}

func (j *kubeletJob) versionOnDisk(ctx context.Context, status systemd.Status) (string, error) {
	command := kubelet.KubeletCommand{j.args.Binary}
	if j.args.Binary == "" {
		// Only a kubelet is run: a wrapper might ignore --version, and start one.
		if command = (kubelet.KubeletCommand{status.Program}); !command.IsKubelet() {
			command = kubeletCommandOf(status)
		}
		if !command.IsKubelet() {
			return "", errKubeletUnknown
		}
	}
	ctx, cancel := context.WithTimeout(ctx, kubeletVersionTimeout)
	defer cancel()
	words := command.VersionCommand()
	output, err := systemd.Output(ctx, words[0], words[1:]...)
	if err != nil {
		return "", fmt.Errorf("%s: %s", strings.Join(words, " "), strings.TrimSpace(err.Error()+"\n"+output))
	}
	return kubelet.ParseKubeletVersion(output)
}

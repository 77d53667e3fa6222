package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/conformance"
	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
)

type runConformanceArgs struct {
	Name        string          `arg:"name,required" help:"A label for the run."`
	Image       string          `arg:"image,image" help:"The conformance image. When unset: repository, tagged with the API server's version."`
	Repository  string          `arg:"repository,image" default:"registry.k8s.io/conformance" help:"The image's name without a tag. Any but the default keeps a vendor's suffix in the tag, as in v1.11.3-4."`
	Focus       string          `arg:"focus" help:"A regular expression for the specs to run. When unset: the image's, which is all conformance specs."`
	Skip        string          `arg:"skip" help:"A regular expression for specs to leave out."`
	Environment arg.Environment `arg:"environment" help:"More variables for the image, such as E2E_PARALLEL."`
	ResultsDir  string          `arg:"results_dir,path" help:"Where the log and the results are saved, after a failure too. When unset: with the job's record."`
	Binds       running.Binds   `arg:"binds" help:"More host paths to mount, such as a credential plugin that the kubeconfig calls."`
	NetworkMode string          `arg:"network_mode" default:"host" help:"The container's network."`
	running.OnceArgs
	kubeapi.KubeArgs
	pulling.PlaceArgs
}

// Validate moves focus and skip into the environment.
func (a *runConformanceArgs) Validate() error {
	if a.Environment == nil {
		a.Environment = arg.Environment{}
	}
	for _, filter := range [][2]string{{"focus", a.Focus}, {"skip", a.Skip}} {
		argument, pattern := filter[0], filter[1]
		_, err := regexp.Compile(pattern)
		if err == nil && pattern != "" {
			err = a.Environment.Set("E2E_"+strings.ToUpper(argument), pattern)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", argument, err)
		}
	}
	switch dir := a.Environment["RESULTS_DIR"]; {
	case conformance.IsDryRun(a.Environment):
		return errors.New("with E2E_DRYRUN or --dry-run the suite passes without running a spec; use run_container to list them")
	case dir != "" && (!path.IsAbs(dir) || path.Clean(dir) == "/"):
		return fmt.Errorf("RESULTS_DIR must be an absolute path below /, not %q", dir)
	case strings.ContainsAny(path.Base(a.Repository), ":@"):
		return fmt.Errorf("the repository %q has a tag or digest; give that as image", a.Repository)
	}
	return nil
}

func (f *Family) conformanceOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[runConformanceArgs]{
		Info: op.Info{
			Function: "run_conformance", State: "conformance_passed", Kind: op.Action, Timeout: 6 * time.Hour,
			Codes: running.Codes, JoinsByContent: true, Redelivers: true,
			Help: `Run the Kubernetes conformance suite against a cluster.

It passes only when the image exits with 0, the suite says that it passed, and
at least one spec ran. It returns the counts and the names of the failed specs.
The run has the guarantees of run_container.`,
			Example: "smoke focus=sig-network results_dir=/var/log/conformance",
			StateExample: `cluster-conforms:
  saltbridge.conformance_passed:
    - skip: '\[Serial\]'
    - results_dir: /var/log/conformance
    - once: true`,
		},
		Locks: func(args *runConformanceArgs) []string {
			if args.ResultsDir != "" {
				return append(installing.Locks(args.ResultsDir), running.OnceLock("run_conformance", args.Name))
			}
			return []string{running.OnceLock("run_conformance", args.Name)}
		},
		NoteTrigger: func(call *op.Call, args *runConformanceArgs) error {
			return running.NoteTrigger(f.conformanceGuard(call, args))
		},
		Plan: f.planConformance,
		Recover: func(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
			return f.Runner.Recover(ctx, call, facts, &suiteTask{})
		},
	})}
}

func (f *Family) conformanceGuard(call *op.Call, args *runConformanceArgs) *once.Guard {
	return args.Guard(f.Once, call, "run_conformance", args.Name)
}

func (f *Family) planConformance(ctx context.Context, call *op.Call, args *runConformanceArgs) (*op.Plan, error) {
	task := &suiteTask{
		Inside:     path.Clean(cmp.Or(args.Environment["RESULTS_DIR"], conformance.ResultsDir)),
		ResultsDir: args.ResultsDir,
	}
	order := running.Order{
		Image: args.Image, Place: args.PlaceArgs, Task: task, Prepare: task.prepare,
		Spec: container.Spec{Env: args.Environment.Pairs(), Mounts: args.Binds.Mounts(), NetworkMode: args.NetworkMode},
		// The runner forwards only this signal, on which the suite removes its namespaces.
		Stop: running.Stop{Signal: "SIGINT", Grace: container.MaxStopTimeout},
	}
	var server string
	var identity podonce.Identity
	// Some images find the server by variables of their own, and need no kubeconfig.
	if cluster, err := f.Cluster.Client(call, args.KubeArgs); err == nil {
		server = cluster.Config.Host
		if args.IsOnce() {
			if identity, err = podonce.Identify(ctx, cluster); err != nil {
				return nil, kubeapi.Error(err)
			}
		}
		if err := args.aimAt(ctx, cluster, &order); err != nil {
			return nil, err
		}
	} else if args.Image == "" || args.KubeArgs != (kubeapi.KubeArgs{}) || op.CodeOf(err) != op.NotFound {
		return nil, err
	}
	if guard := f.conformanceGuard(call, args); guard != nil {
		guard.Run.Scope = identity.UID
		order.Once = &running.Once{Guard: guard, Work: running.WorkOf(args), Format1: func(imageID string) once.Format1 {
			return once.Format1{Token: order.Once.Format1Token(order.Spec, imageID, task.format1(), server), NotBefore: identity.Created}
		}}
	}
	var results []running.Collection
	if args.ResultsDir != "" {
		results = []running.Collection{{Destination: args.ResultsDir}}
	}
	return f.Runner.PlanCollecting(ctx, call, order, results)
}

// aimAt gives the order the cluster's credentials, and its image if it has none.
func (a *runConformanceArgs) aimAt(ctx context.Context, cluster *kube.Client, order *running.Order) error {
	if a.Image == "" {
		version, err := cluster.ServerVersion(ctx)
		if err != nil {
			return kubeapi.Error(err)
		}
		if order.Image, err = conformance.Image(a.Repository, version); err != nil {
			return err
		}
	}
	environment := maps.Clone(a.Environment)
	if a.Context != "" {
		separator := cmp.Or(environment["E2E_EXTRA_ARGS_SEP"], " ")
		environment["E2E_EXTRA_ARGS"] = strings.TrimPrefix(environment["E2E_EXTRA_ARGS"]+separator+"--context="+a.Context, separator)
	}
	if _, own := environment["KUBECONFIG"]; !own {
		if len(filepath.SplitList(cluster.Kubeconfig)) > 1 {
			return op.Errorf(op.BadArgument, "the suite reads one kubeconfig, not %s; name it with kubeconfig", cluster.Kubeconfig)
		}
		kubeconfig, err := filepath.Abs(cluster.Kubeconfig)
		if err != nil {
			return err
		}
		environment["KUBECONFIG"] = kubeconfig
		for _, file := range conformance.CredentialFiles(kubeconfig, cluster.Config) {
			if !slices.ContainsFunc(a.Binds, func(bind container.Mount) bool { return bind.Target == file }) {
				order.Spec.Mounts = append(order.Spec.Mounts, container.Mount{Source: file, Target: file, ReadOnly: true})
			}
		}
	}
	order.Spec.Env = environment.Pairs()
	return nil
}

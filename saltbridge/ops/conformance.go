package ops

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
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
)

type runConformanceArgs struct {
	Name        string         `arg:"name,required" help:"A label for the run."`
	Image       string         `arg:"image,image" help:"The conformance image. When unset: repository, tagged with the API server's version."`
	Repository  string         `arg:"repository,image" default:"registry.k8s.io/conformance" help:"The image's name without a tag. Any but the default keeps a vendor's suffix in the tag, as in v1.11.3-4."`
	Focus       string         `arg:"focus" help:"A regular expression for the specs to run. When unset: the image's, which is all conformance specs."`
	Skip        string         `arg:"skip" help:"A regular expression for specs to leave out."`
	Environment environmentArg `arg:"environment" help:"More variables for the image, such as E2E_PARALLEL."`
	ResultsDir  string         `arg:"results_dir,path" help:"Where the log and the results are saved, after a failure too. When unset: with the job's record."`
	Binds       bindsArg       `arg:"binds" help:"More host paths to mount, such as a credential plugin that the kubeconfig calls."`
	NetworkMode string         `arg:"network_mode" default:"host" help:"The container's network."`
	OnceArgs
	KubeArgs
	PlaceArgs
}

// Validate moves focus and skip into the environment.
func (a *runConformanceArgs) Validate() error {
	if a.Environment == nil {
		a.Environment = environmentArg{}
	}
	for _, filter := range [][2]string{{"focus", a.Focus}, {"skip", a.Skip}} {
		argument, pattern := filter[0], filter[1]
		_, err := regexp.Compile(pattern)
		if err == nil && pattern != "" {
			err = a.Environment.set("E2E_"+strings.ToUpper(argument), pattern)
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

func conformanceOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[runConformanceArgs]{
		Info: op.Info{
			Function: "run_conformance", State: "conformance_passed", Kind: op.Action, Timeout: 6 * time.Hour,
			Codes: containerCodes, JoinsByContent: true, Redelivers: true,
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
				return append(destinationLocks(args.ResultsDir), onceLock("run_conformance", args.Name))
			}
			return []string{onceLock("run_conformance", args.Name)}
		},
		NoteTrigger: func(call *op.Call, args *runConformanceArgs) error {
			return noteTrigger(h.conformanceGuard(call, args))
		},
		Plan: h.planConformance,
		Recover: func(ctx context.Context, call *op.Call, facts op.Facts) (op.Result, error) {
			return h.recoverContainer(ctx, call, facts, &suiteTask{})
		},
	})}
}

func (h *Host) conformanceGuard(call *op.Call, args *runConformanceArgs) *once.Guard {
	return args.guard(h.onceStore(), call, "run_conformance", args.Name)
}

func (h *Host) planConformance(ctx context.Context, call *op.Call, args *runConformanceArgs) (*op.Plan, error) {
	task := &suiteTask{
		Inside:     path.Clean(cmp.Or(args.Environment["RESULTS_DIR"], conformance.ResultsDir)),
		ResultsDir: args.ResultsDir,
	}
	order := containerOrder{
		image: args.Image, place: args.PlaceArgs, task: task, prepare: task.prepare,
		spec: container.Spec{Env: args.Environment.pairs(), Mounts: args.Binds.mounts(), NetworkMode: args.NetworkMode},
		// The runner forwards only this signal, on which the suite removes its namespaces.
		stop: containerStop{signal: "SIGINT", grace: container.MaxStopTimeout},
	}
	var server string
	// Some images find the server by variables of their own, and need no kubeconfig.
	if cluster, err := h.kubeClient(call, args.KubeArgs); err == nil {
		server = cluster.Config.Host
		if err := args.aimAt(ctx, cluster, &order); err != nil {
			return nil, err
		}
	} else if args.Image == "" || args.KubeArgs != (KubeArgs{}) || op.CodeOf(err) != op.NotFound {
		return nil, err
	}
	if guard := h.conformanceGuard(call, args); guard != nil {
		guard.Run.Scope = server
		order.once = &containerOnce{Guard: guard, work: workOf(args), format1: func(imageID string) once.Format1 {
			return once.Format1{Token: order.once.format1Token(order.spec, imageID, task.format1(), server)}
		}}
	}
	var results []collection
	if args.ResultsDir != "" {
		results = []collection{{Destination: args.ResultsDir}}
	}
	return h.planCollectingContainer(ctx, call, order, results)
}

// aimAt gives the order the cluster's credentials, and its image if it has none.
func (a *runConformanceArgs) aimAt(ctx context.Context, cluster *kube.Client, order *containerOrder) error {
	if a.Image == "" {
		version, err := cluster.ServerVersion(ctx)
		if err != nil {
			return kubeError(err)
		}
		if order.image, err = conformance.Image(a.Repository, version); err != nil {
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
				order.spec.Mounts = append(order.spec.Mounts, container.Mount{Source: file, Target: file, ReadOnly: true})
			}
		}
	}
	order.spec.Env = environment.pairs()
	return nil
}

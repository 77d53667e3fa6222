package workloads

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
	"saltbridge/saltbridge/run"
)

type podArgs struct {
	Name            string                `arg:"name,required" help:"A label for the run. The pod's name starts with it."`
	Image           string                `arg:"image,required,image" help:"The image of the first container."`
	Command         arg.Command           `arg:"command" help:"Replaces the image's entry point. No shell reads it, and Kubernetes expands nothing in it."`
	Args            arg.Command           `arg:"args" help:"The entry point's arguments."`
	Environment     arg.Environment       `arg:"environment" help:"Variables of the first container, beside those of the override."`
	Namespace       string                `arg:"namespace" help:"Where the pod runs. When unset: the override's namespace, then the context's."`
	Override        op.Document           `arg:"pod_spec_override" help:"A partial Pod, merged into the default one: maps merge, lists replace, and the first container keeps its safe defaults."`
	HostPaths       []arg.Mount           `arg:"host_paths" help:"Paths of the node to mount in the first container; the option ro makes one read-only."`
	Tools           []podTool             `arg:"tools" help:"Init containers that fill tools_mount, in this order. Identical entries merge; different ones with one name are an error."`
	ToolsMount      string                `arg:"tools_mount,path,inside" default:"/tools" help:"Where every container finds the tools."`
	Pull            string                `arg:"pull" enum:"missing=IfNotPresent|always|never" help:"When the kubelet pulls the images. When unset: the override's policy, then missing."`
	Auth            *pulling.RegistryAuth `arg:"auth" json:"-" help:"A login, kept in a pull secret for as long as the pod exists. Unless it names a registry, it serves only that of image."`
	SuccessRetcodes []int                 `arg:"success_retcodes" default:"0" help:"The exit codes of the first container that count as success."`
	WaitFor         []string              `arg:"wait_for" help:"Other containers of the override that are part of the job, and must exit with 0. Any that is not named is stopped if it still runs 10 s after the job."`
	LogLimit        config.Size           `arg:"log_limit" help:"The most that is saved of the log; beyond it the middle is dropped. When unset: 256m."`
	pulling.VerifyArgs
	arg.SecretArgs
	running.OnceArgs
	OnceScope string `arg:"once_scope" default:"cluster" enum:"cluster|node" help:"With once, whether the pod runs once for the cluster, or once for each minion that applies it."`
	kubeapi.KubeArgs
}

type podTool struct {
	Name    string      `arg:"name,required" help:"The tool's name; with source, that of its file."`
	Image   string      `arg:"image,image" help:"The tool's image. When unset: the first container's."`
	Source  string      `arg:"source,path,inside" help:"A path in the image, which its own cp copies."`
	Command arg.Command `arg:"command" help:"Run this in place of the copy."`
}

func (t *podTool) Validate() error {
	if (t.Source == "") == (len(t.Command) == 0) {
		return fmt.Errorf("the tool %q needs either a source or a command", t.Name)
	}
	if t.Name == "." || t.Name == ".." || strings.Contains(t.Name, "/") {
		return fmt.Errorf("the name %q is not a plain file name", t.Name)
	}
	return nil
}

// Validate leaves each tool once, and each image in one spelling.
func (a *podArgs) Validate() (err error) {
	switch {
	case a.Auth != nil && a.Auth.Password == "":
		return errors.New("a kubelet cannot use an identity_token; give auth a username and a password")
	case a.Namespace != "" && len(validation.IsDNS1123Label(a.Namespace)) > 0:
		return fmt.Errorf("%q cannot be a namespace's name", a.Namespace)
	case a.LogLimit != 0 && a.LogLimit < run.MinLogLimit:
		return fmt.Errorf("log_limit: want at least %dk", run.MinLogLimit>>10)
	case a.ToolsMount == "/":
		return errors.New("tools_mount cannot be /")
	}
	if err := arg.SortRetcodes(a.SuccessRetcodes); err != nil {
		return err
	}
	if err := a.CheckSecrets(a.Environment); err != nil {
		return err
	}
	spellings := podImageSpellings{}
	if a.Image, err = spellings.first(a.Image); err != nil {
		return err
	}
	for i := range a.Tools {
		tool := &a.Tools[i]
		if tool.Image, err = spellings.first(cmp.Or(tool.Image, a.Image)); err != nil {
			return fmt.Errorf("the tool %q: %w", tool.Name, err)
		}
	}
	a.Tools, err = arg.MergeTools(a.Tools, func(tool podTool) string { return tool.Name })
	return err
}

// podImageSpellings keeps an image as the user first wrote it, since a node or
// an admission policy may read a short name in its own way.
type podImageSpellings map[image.Reference]string

func (s podImageSpellings) first(text string) (string, error) {
	reference, err := image.ParseReference(text)
	if err != nil {
		return "", err
	}
	if reference.Transport != image.Named {
		return "", fmt.Errorf("a kubelet cannot read %s; push the image to a registry, or load it on the nodes with image_present", text)
	}
	if s[reference] == "" {
		s[reference] = strings.TrimRight(strings.TrimPrefix(text, "docker://"), "/")
	}
	return s[reference], nil
}

func (a *podArgs) shape() pod.Shape {
	shape := pod.Shape{
		Override: a.Override, Image: a.Image, PullPolicy: pod.PullPolicies[a.Pull],
		Command: a.Command, Args: a.Args, Environment: a.Environment, ToolsMount: a.ToolsMount,
	}
	for _, hostPath := range a.HostPaths {
		shape.HostPaths = append(shape.HostPaths, hostPath.Mount)
	}
	for _, tool := range a.Tools {
		shape.Tools = append(shape.Tools, pod.Tool{Name: tool.Name, Image: tool.Image, Source: tool.Source, Command: tool.Command})
	}
	return shape
}

// logins holds what goes into the pull secret. The pillar's logins do not:
// whoever may read the namespace's secrets would get them unasked.
func (a *podArgs) logins() map[string]image.Credentials {
	if a.Auth == nil {
		return nil
	}
	reference, _ := image.ParseReference(a.Image) // Validate has read it.
	host := reference.Registry
	if named := keychain.HostOf(a.Auth.Registry); named != "" && named != keychain.HostOf(host) {
		host = named
	}
	return map[string]image.Credentials{host: {Username: a.Auth.Username, Password: a.Auth.Password}}
}

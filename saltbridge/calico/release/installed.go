package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/kube/workload"
)

// ErrNotInstalled says that there is nothing to upgrade.
var ErrNotInstalled = errors.New("no DaemonSet of this cluster runs calico-node")

// Installed is Calico as it runs now.
type Installed struct {
	// Node runs calico-node.
	Node workload.Status
	// Operator is nil where a manifest installed Calico.
	Operator *workload.Status
	// Workloads holds those two, and the others.
	Workloads []workload.Status
	// Reported is the version that the operator last saw available, if it says.
	Reported calico.Version
}

var installation = resource.Ref{Name: "default", Type: resource.Type{
	GroupVersionKind: schema.GroupVersionKind{Group: "operator.tigera.io", Version: "v1", Kind: "Installation"},
	Plural:           "installations",
}}

// Find waits out an outage of the API server.
func Find(ctx context.Context, client *kube.Client) (*Installed, error) {
	// The operator changes its workloads before it reports, so they are read after the report.
	report, err := resource.NewClient(client).Get(ctx, installation)
	if err != nil {
		return nil, fmt.Errorf("cannot read the operator's Installation: %w", err)
	}
	found := &Installed{}
	err = client.Retry(ctx, func() (err error) {
		found.Workloads, err = listWorkloads(ctx, client, networkApps+","+extraApps)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list Calico's workloads: %w", err)
	}
	var nodes []string
	for _, one := range found.Workloads {
		if imageOf(one.Pod, nodeContainer) != "" {
			found.Node, nodes = one, append(nodes, one.Path())
		} else if imageOf(one.Pod, operatorContainer) != "" {
			found.Operator = &one
		}
	}
	if report != nil && found.Operator != nil {
		text, _, _ := unstructured.NestedString(report.Object, "status", "calicoVersion")
		found.Reported, _ = calico.ParseVersion(text) // Old operators report none.
	}
	switch {
	case len(nodes) == 0:
		return nil, fmt.Errorf("%w; install Calico first, as with apply_manifests", ErrNotInstalled)
	case len(nodes) > 1:
		return nil, fmt.Errorf("%w: %s each run calico-node; finish the move from one to the other first",
			ErrRefused, strings.Join(nodes, " and "))
	}
	return found, nil
}

// Method is "operator" or "manifest".
func (i *Installed) Method() string {
	if i.Operator != nil {
		return "operator"
	}
	return "manifest"
}

// Versions lists those that run or are about to, the oldest first. Calico's own
// cluster version is left out, since the first new node writes it.
func (i *Installed) Versions(ctx context.Context, client *kube.Client) ([]calico.Version, error) {
	versions := []calico.Version{i.Reported, versionOf(imageOf(i.Node.Pod, nodeContainer))}
	if i.Node.Missing != "" {
		var pods *corev1.PodList
		err := client.Retry(ctx, func() (err error) {
			match := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(i.Node.Selector)}
			pods, err = client.API.Pods(i.Node.Namespace).List(ctx, match)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("cannot list the pods of %s: %w", i.Node.Path(), err)
		}
		for _, pod := range pods.Items {
			versions = append(versions, versionOf(imageOf(pod.Spec, nodeContainer)))
		}
	}
	versions = slices.DeleteFunc(versions, func(version calico.Version) bool { return version == nil })
	slices.SortFunc(versions, slices.Compare)
	return slices.CompactFunc(versions, slices.Equal), nil
}

// Missing lists what is still to happen before all of Calico runs the version.
func (i *Installed) Missing(target calico.Version) (missing []string) {
	image := imageOf(i.Node.Pod, nodeContainer)
	tagged := versionOf(image)
	if i.Reported != nil && !i.Reported.In(target) {
		missing = append(missing, "the operator reports "+Name(i.Reported))
	}
	// An operator may pin its images by digest, which leaves only its report.
	if tagged == nil && i.Reported == nil || tagged != nil && !tagged.In(target) {
		missing = append(missing, fmt.Sprintf("%s has the image %s", i.Node.Path(), image))
	}
	for _, one := range i.Workloads {
		if one.Missing != "" {
			missing = append(missing, fmt.Sprintf("%s (%s)", one.Path(), one.Missing))
		}
	}
	return missing
}

// versionOf is nil for an image whose tag is no version.
func versionOf(image string) calico.Version {
	parsed, _ := reference.Parse(image)
	tagged, hasTag := parsed.(reference.Tagged)
	if !hasTag {
		return nil
	}
	version, _ := calico.ParseVersion(tagged.Tag())
	if len(version) < 2 {
		return nil
	}
	return version
}

// Name is as in "v3.30.2".
func Name(version calico.Version) string {
	numbers := make([]string, len(version))
	for i, number := range version {
		numbers[i] = strconv.Itoa(number)
	}
	return "v" + strings.Join(numbers, ".")
}

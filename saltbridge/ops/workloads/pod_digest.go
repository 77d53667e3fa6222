package workloads

import (
	"context"
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/once"
)

// imageDigests returns what the pod's tags mean. That is the node's to say, so
// there are none unless the pod pulls always: then it is the registry's.
func (r podRequest) imageDigests(ctx context.Context, source image.Source) (digests []string, err error) {
	if r.manifest.Spec.Containers[0].ImagePullPolicy != corev1.PullAlways {
		return nil, nil
	}
	pull := r.args.pullArgs()
	images := []string{r.args.Image}
	for _, tool := range r.args.Tools {
		images = append(images, tool.Image)
	}
	for _, name := range images {
		query, err := pull.Query(r.call, name)
		if err != nil {
			return nil, err
		}
		digest := query.Reference.Digest
		if digest == "" {
			identity, err := source.Resolve(ctx, query)
			if err != nil {
				return nil, err
			}
			digest = identity.Digest
		}
		digests = append(digests, digest.String())
	}
	return digests, nil
}

// podToken returns the name of a run's once record of format 1, or "" for a run
// that cannot have one. What it computes must never change.
func podToken(store once.Store, args *podArgs, server, namespace string, digests []string) string {
	manifest, err := args.shape().TokenManifest()
	if err != nil || len(args.SecretEnvironment) > 0 || len(args.EnvFile) > 0 || args.Stdin != "" {
		return ""
	}
	manifest.Namespace = namespace
	// The manifest's fields that are set, by Go's names, with those of its metadata among them.
	fields := map[string]any{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[corev1.Pod]()) {
		if value := reflect.ValueOf(*manifest).FieldByIndex(field.Index); !field.Anonymous && !value.IsZero() {
			fields[field.Name] = value.Interface()
		}
	}
	return store.Digest("pod", args.Name, server, fields, args.SuccessRetcodes, digests)
}

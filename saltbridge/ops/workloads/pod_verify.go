package workloads

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

// pinSignedImages checks each image of the pod of which a signature is demanded,
// and names it by the signed digest, since the node would look its tag up anew.
func (f *Family) pinSignedImages(ctx context.Context, call *op.Call, args *podArgs, spec *corev1.PodSpec) error {
	if args.Verify == nil && len(f.Images.Config.Verify) == 0 {
		return nil
	}
	pull := args.pullArgs()
	pull.Platform = spec.NodeSelector[corev1.LabelArchStable]
	pinned := map[string]string{}
	pin := func(name *string, policy corev1.PullPolicy) (err error) {
		// The policy never is the kubelet's. This host may still ask for a signature.
		if pull.Pull = string(image.PullMissing); policy == corev1.PullAlways {
			pull.Pull = string(image.PullAlways)
		}
		if pinned[*name] == "" {
			pinned[*name], err = f.signedName(ctx, call, &pull, *name)
		}
		*name = pinned[*name]
		return err
	}
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i := range containers {
			if err := pin(&containers[i].Image, containers[i].ImagePullPolicy); err != nil {
				return err
			}
		}
	}
	for _, volume := range spec.Volumes {
		if volume.Image != nil {
			if err := pin(&volume.Image.Reference, volume.Image.PullPolicy); err != nil {
				return err
			}
		}
	}
	return nil
}

// signedName leaves a name alone if no signature is demanded of it.
func (f *Family) signedName(ctx context.Context, call *op.Call, pull *pulling.PullArgs, name string) (string, error) {
	request, err := f.Images.Request(call, pull, string(image.ViaAuto), name)
	if err != nil || request.Verify == nil {
		return name, err
	}
	if request.Reference.Transport != image.Named {
		return name, op.Errorf(op.BadArgument, "a kubelet cannot read %s; name an image in a registry", name)
	}
	store, err := f.Images.Store()
	if err != nil {
		return name, err
	}
	signed, err := store.Resolve(ctx, request)
	if err == nil && !call.Test {
		err = signed.Remember(ctx)
	}
	if err != nil {
		return name, fmt.Errorf("cannot check the signatures of the pod's images: %w", err)
	}
	name, _, _ = strings.Cut(name, "@")
	return name + "@" + signed.Digest.String(), nil
}

// pullArgs lets this host ask a registry about the pod's images.
func (a *podArgs) pullArgs() pulling.PullArgs {
	pull := pulling.PullArgs{VerifyArgs: a.VerifyArgs, AuthArgs: pulling.AuthArgs{Registries: pulling.PillarLogins{}}}
	for host, login := range a.logins() {
		pull.Registries[keychain.HostOf(host)] = login
	}
	return pull
}

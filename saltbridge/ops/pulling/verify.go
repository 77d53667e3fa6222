package pulling

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/policy"
	"saltbridge/saltbridge/image/signature"
	"saltbridge/saltbridge/op"
)

// VerifyArgs say who must have signed an image.
type VerifyArgs struct {
	// Verbatim, so that a template that yields empty text does not switch the check off.
	Verify *config.Verify `arg:"verify,verbatim" help:"Use only an image that cosign has signed with this key. The daemon's policy applies as well."`
	RewriteArgs
}

// RewriteArgs lets the policy see through the pillar's rewrites. It can only add demands.
type RewriteArgs struct {
	Rewrites map[string]string `arg:"rewrites" json:"-" help:"Mirrors by prefix, so that an image in one keeps its origin's signature policy. Salt fills this in from saltbridge:rewrite."`
}

// Signatures returns the signatures that this host keeps.
func (i *Images) Signatures() *signature.Store {
	i.signaturesOnce.Do(func() {
		i.signatures = &signature.Store{
			Dir: filepath.Join(i.Config.StateDir, "signatures"), TempDir: i.Config.StateDir, Registry: i.Runtimes().Registry(),
		}
	})
	return i.signatures
}

// Request reads a call's wish for an image, together with the signatures that the
// call and the policy demand of it. Every use of an image starts here. aliases are
// further names that the call gives the image.
func (i *Images) Request(call *op.Call, args *PullArgs, via, reference string, aliases ...image.Reference) (image.Request, error) {
	query, err := args.Query(call, reference)
	if err != nil {
		return image.Request{}, err
	}
	return i.withDemands(image.Request{Query: query, Pull: image.Pull(args.Pull), Via: image.Via(via)}, args.VerifyArgs, aliases)
}

// RequestForFile is Request for all the images of a bundle, whose path may hold any character.
func (i *Images) RequestForFile(call *op.Call, args *PullArgs, path string) (image.Request, error) {
	query, err := args.queryFor(call, image.Reference{Transport: image.OCIArchive, Path: path})
	if err != nil {
		return image.Request{}, err
	}
	query.TempDir = i.Config.StateDir
	return i.withDemands(image.Request{Query: query, Pull: image.Pull(args.Pull), Via: image.ViaAuto}, args.VerifyArgs, nil)
}

func (i *Images) withDemands(request image.Request, args VerifyArgs, aliases []image.Reference) (image.Request, error) {
	query := request.Query
	rules, err := i.policy(args.RewriteArgs)
	if err != nil {
		return request, err
	}
	names := append(slices.Clone(aliases), query.Reference)
	// Which rules apply to a file shows only once it is read.
	dependsOnFile := query.Reference.Transport != image.Named && len(rules.Rules) > 0
	// A key that cannot be read fails the call before any download.
	demands, err := demandsOf(args.Verify, rules.For(names...))
	if !dependsOnFile && (err != nil || len(demands) == 0) {
		return request, err
	}
	unverified := request
	request.Verify = func(ctx context.Context, found image.Found) (_ *image.Identity, err error) {
		demands := demands
		if dependsOnFile {
			if found.Names == nil {
				if found.Names, err = i.Signatures().NamesInFile(ctx, query, found.Digest); err != nil {
					return nil, fmt.Errorf("cannot tell which signature the policy demands: %w", err)
				}
			}
			demands, err = demandsOf(args.Verify, rules.For(slices.Concat(names, found.Names)...))
		}
		if err != nil || len(demands) == 0 {
			return nil, err
		}
		return i.Signatures().Verify(ctx, unverified, found, demands)
	}
	return request, nil
}

func demandsOf(own *config.Verify, rules []policy.Rule) (demands []signature.Demand, err error) {
	for _, rule := range rules {
		demand, err := signature.NewDemand(rule.Keys, "the policy for "+string(rule.Prefix))
		if err != nil {
			return nil, err
		}
		demands = append(demands, demand)
	}
	if own == nil {
		return demands, nil
	}
	demand, err := signature.NewDemand(own.Key, "verify")
	return append(demands, demand), err
}

// policy joins the configuration's rules with its mirrors and the call's.
func (i *Images) policy(args RewriteArgs) (policy.Policy, error) {
	rules, err := i.Config.Rules()
	if len(rules) == 0 {
		return policy.Policy{}, err
	}
	var mirrors []policy.Mirror
	for _, origin := range slices.Sorted(maps.Keys(i.Config.RegistryHosts)) {
		for _, address := range i.Config.RegistryHosts[origin].Mirrors {
			mirrors = withMirror(mirrors, origin, address)
		}
	}
	return policy.Policy{Rules: rules, Mirrors: mirrors, Rewrites: args.Mirrors()}, nil
}

// Mirrors returns the rewrites.
func (a RewriteArgs) Mirrors() (mirrors []policy.Mirror) {
	for _, origin := range slices.Sorted(maps.Keys(a.Rewrites)) {
		mirrors = withMirror(mirrors, origin, a.Rewrites[origin])
	}
	return mirrors
}

func withMirror(mirrors []policy.Mirror, origin, address string) []policy.Mirror {
	if mirror, ok := policy.ParseMirror(origin, address); ok {
		return append(mirrors, mirror)
	}
	return mirrors
}

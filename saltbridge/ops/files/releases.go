package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/installing"
)

type releasesArgs struct {
	Name    arg.Word `arg:"name" help:"List only this release."`
	Release arg.Word `arg:"release" help:"The same as name."`
}

type releaseItem struct {
	Current     string         `json:"current"`
	Version     string         `json:"version"`
	Content     string         `json:"content"`
	Time        string         `json:"time"`
	RolledBack  bool           `json:"rolled_back"`
	Uninstalled bool           `json:"uninstalled"`
	Drifted     int            `json:"drifted"`
	Revisions   []revisionItem `json:"revisions"`
}

type revisionItem struct {
	ID           string            `json:"id"`
	Version      string            `json:"version"`
	Time         string            `json:"time"`
	Status       string            `json:"status"`
	Uninstalled  bool              `json:"uninstalled,omitempty"`
	Destinations []destinationItem `json:"destinations"`
}

type destinationItem struct {
	Path   string      `json:"path"`
	Owner  string      `json:"owner"`
	State  string      `json:"state,omitempty"`
	Images []imageItem `json:"images"`
}

type imageItem struct {
	Image  string `json:"image"`
	Digest string `json:"digest"`
}

func (f *Family) releaseOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[releasesArgs]{
		Info: op.Info{
			Function: "releases", Kind: op.Query, Timeout: 5 * time.Minute, Codes: installing.Codes,
			Help: `List the named releases, and the revisions that a rollback can go to.

The data's ` + "`releases`" + ` maps each name to its current revision and version, the number
of its files that have drifted, and its kept revisions, newest first. Each of
those has an id, a time, and its destinations with their images and digests.
` + "`content`" + ` is the same on all hosts that have the same files.`,
			Example: "app",
		},
		Plan: f.planReleases,
	})}
}

func (f *Family) planReleases(ctx context.Context, call *op.Call, args *releasesArgs) (*op.Plan, error) {
	installer, err := f.Installer.Open(call)
	if err != nil {
		return nil, err
	}
	releases, err := installer.Releases()
	if err != nil {
		return nil, err
	}
	var result op.Result
	name, items := string(cmp.Or(args.Release, args.Name)), map[string]releaseItem{}
	for _, release := range releases {
		if release.Damage != nil {
			result.Warnings = append(result.Warnings, fmt.Sprintf("one release is not listed: %v; install each of its parts again", release.Damage))
		}
		if release.Current() == nil || name != "" && release.Name != name {
			continue
		}
		item := describeRelease(release)
		if item.Drifted, err = installer.Drifted(ctx, release); errors.Is(err, fault.Corrupt) {
			result.Warnings = append(result.Warnings, fmt.Sprintf("the drift of %s is not known: %v", release.Name, err))
		} else if err != nil {
			return nil, err
		}
		items[release.Name] = item
	}
	result.Comment, result.Data = fmt.Sprintf("Releases: %d", len(items)), map[string]any{"releases": items}
	if name != "" && len(items) == 0 {
		return &op.Plan{Result: result}, op.Errorf(op.NotFound, "there is no release %q on this host%s", name, suggestRelease(name, releases))
	}
	return &op.Plan{Result: result}, nil
}

func suggestRelease(name string, releases []*history.Release) string {
	var names []string
	for _, release := range releases {
		names = append(names, release.Name)
	}
	return cmp.Or(op.Suggest(name, names), "; an install with release= makes one")
}

func describeRelease(release *history.Release) releaseItem {
	current := release.Current()
	item := releaseItem{
		Current: current.ID(), Version: current.Version(), Content: current.Content, Time: current.Time.Format(time.RFC3339),
		RolledBack: release.WentBack, Uninstalled: current.Uninstalled(),
	}
	for _, v := range slices.Backward(release.Revisions) {
		revision := revisionItem{
			ID: v.ID(), Version: v.Version(), Time: v.Time.Format(time.RFC3339), Status: "earlier",
			Uninstalled: v.Uninstalled(), Destinations: []destinationItem{},
		}
		if v == current {
			revision.Status = "current"
		} else if v.RolledBack {
			revision.Status = "rolled back"
		}
		for _, part := range v.Parts {
			destination := destinationItem{Path: part.Destination, Owner: part.Owner, State: part.State}
			for _, origin := range part.Origins {
				if image := (imageItem{origin.Image, origin.Digest}); !slices.Contains(destination.Images, image) {
					destination.Images = append(destination.Images, image)
				}
			}
			revision.Destinations = append(revision.Destinations, destination)
		}
		item.Revisions = append(item.Revisions, revision)
	}
	return item
}

package staticpod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Request says what a static pod should be.
type Request struct {
	Options
	Path string
	// Manifest is nil to keep the present one.
	Manifest *Manifest
	Flags    FlagEdit
	// RestartOn lists files and folders that the pod reads when it starts.
	RestartOn []string
	// Restart, if set, is a reason to restart the pod in any case.
	Restart string
	// LooksOnce does not wait for a runtime that is starting.
	LooksOnce bool
}

// Plan is what a request would do.
type Plan struct {
	Changes  Changes
	Warnings []string

	job *job
	// content is what the file held, and nil if there was none.
	content []byte
	writes  bool
}

// Pod returns the pod's namespace and name, as in its manifest.
func (p *Plan) Pod() string { return p.job.manifest.name().String() }

// Acts reports whether the pod would be started, replaced or restarted.
func (p *Plan) Acts() bool { return p.writes || p.Changes.Restarted != "" }

// CheckAllowed returns what would at present keep Apply from acting.
func (p *Plan) CheckAllowed(ctx context.Context) error { return p.job.mayStop(ctx) }

// Plan compares the request with the file and the runtime, and changes nothing.
func (n *Node) Plan(ctx context.Context, request Request) (*Plan, error) {
	if err := n.kubelet.checkReads(request.Path); err != nil {
		return nil, err
	}
	j := &job{Node: n, Work: Work{Options: request.Options, Path: request.Path}}
	p := &Plan{job: j}
	if err := p.planFile(request); err != nil {
		return nil, err
	}
	j.Pods = []podName{j.manifest.name()}
	if j.old != nil && j.old.name() != j.manifest.name() {
		j.Pods = append(j.Pods, j.old.name())
	}
	j.member, j.masker = memberOf(j.old, j.manifest), maskerOf(j.old, j.manifest)
	j.NoWayBack = whyNoWayBack(memberOf(j.old), memberOf(j.manifest))
	var err error
	if j.others, err = neighbours(j.Path, j.manifest.name()); err != nil {
		return nil, err
	}
	if err := p.planRestart(ctx, request); err != nil {
		return nil, err
	}
	j.Changes = p.Changes
	return p, nil
}

func (p *Plan) planFile(request Request) (err error) {
	j := p.job
	if p.content, err = readContent(j.Path); err == nil {
		j.old, err = parseContent(j.Path, p.content)
	}
	isAbsent := errors.Is(err, fs.ErrNotExist)
	isBroken := err != nil && p.content != nil
	switch j.manifest = request.Manifest; {
	case j.manifest == nil && isAbsent:
		return explained{text: fmt.Sprintf("%s does not exist; correct the name, or give a manifest", j.Path), cause: err}
	case j.manifest == nil && err == nil:
		j.manifest = j.old
	case j.manifest == nil, err != nil && !isAbsent && !isBroken:
		return err
	}
	if j.manifest, err = request.Flags.applyTo(j.manifest); err != nil {
		return fmt.Errorf("%w flags for %s: %w", ErrInvalid, j.Path, err)
	}
	switch {
	case isAbsent:
		p.Changes.Created = j.Path
	case isBroken:
		p.Changes.Fields = []string{"all, since the file holds no valid pod"}
	default:
		p.Changes = compare(j.old, j.manifest)
	}
	if p.writes = isAbsent || len(p.Changes.Fields) > 0; !p.writes {
		j.manifest = j.old
		return nil
	}
	if err := j.manifest.checkWritable(); err != nil {
		return fmt.Errorf("%w the manifest for %s: %w", ErrInvalid, j.Path, err)
	}
	for _, path := range j.manifest.unknown {
		p.Warnings = append(p.Warnings, fmt.Sprintf("The manifest has an unknown field at %s, which the kubelet may ignore.", path))
	}
	return nil
}

func (p *Plan) planRestart(ctx context.Context, request Request) error {
	j := p.job
	known, due, err := j.Ledger.read(j.Path)
	if err != nil {
		return err
	}
	j.known = known
	for _, path := range slices.Compact(slices.Sorted(slices.Values(request.RestartOn))) {
		in, err := j.Ledger.readInput(path)
		if err != nil {
			return err
		}
		if j.inputs = append(j.inputs, in); in.absent {
			p.Warnings = append(p.Warnings, path+", in restart_on, does not exist.")
		}
	}
	if p.writes {
		return nil
	}
	containers, err := j.presentContainers(ctx, request.LooksOnce)
	if err != nil || len(containers) == 0 {
		return err
	}
	started := firstCreated(containers)
	var reasons []string
	if request.Restart != "" {
		reasons = append(reasons, request.Restart)
	} else if due.Since.After(started) {
		reasons = append(reasons, ReasonWatched)
	}
	for _, in := range j.inputs {
		if in.isNewTo(known, idsOf(containers), started) {
			reasons = append(reasons, in.path+" changed")
		}
	}
	p.Changes.Restarted = strings.Join(reasons, "; ")
	if p.writes = len(reasons) > 0 && j.manifest.onlyKubeletRestarts(); p.writes {
		if err := j.manifest.checkWritable(); err != nil {
			return fmt.Errorf("%w %s: %w", ErrInvalid, j.Path, err)
		}
	}
	return nil
}

// ReasonWatched is the reason for a restart that Ledger.DemandRestart asked for.
const ReasonWatched = "a watched state changed"

// presentContainers returns the latest of each lasting container, whether it runs or not.
func (j *job) presentContainers(ctx context.Context, looksOnce bool) (containers []*cri.Container, err error) {
	var sandboxes []sandbox
	began := time.Now()
	mayBeStarting := func(error) bool { return !looksOnce && time.Since(began) < startPatience }
	err = guardPace.Retry(ctx, mayBeStarting, func() (err error) {
		sandboxes, err = j.sandboxes(ctx)
		return err
	})
	if err != nil || len(sandboxes) == 0 {
		return nil, err
	}
	for _, spec := range j.manifest.lasting() {
		if container := sandboxes[0].latest(spec.Name); container != nil {
			containers = append(containers, container)
		}
	}
	if len(containers) == 0 {
		return runningIn(sandboxes), nil
	}
	return containers, nil
}

func firstCreated(containers []*cri.Container) time.Time {
	first := containers[0].CreatedAt
	for _, container := range containers {
		first = min(first, container.CreatedAt)
	}
	return time.Unix(0, first)
}

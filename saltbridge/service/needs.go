package service

import (
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/systemd"
)

// Request says how a unit should be.
type Request struct {
	Unit string
	// Enable is nil to leave the unit's links as they are.
	Enable *bool
	// RestartFor, if set, is a reason to restart the unit whatever the ledger says.
	RestartFor string
	// RestartOn lists files that it reads at its start. Those in RestartOnOptional need not exist.
	RestartOn, RestartOnOptional []string
	// MayBeMissing turns a unit that does not exist into a warning.
	MayBeMissing bool
	// Inspect, if set, adds what is known about this kind of service.
	Inspect func(systemd.Status, *Inspection) error
}

// Needs is what must be done for a unit to be as requested.
type Needs struct {
	Status     systemd.Status
	Inspection *Inspection
	Reload     bool
	// Enable is nil when the links are as they should be.
	Enable *bool
	// RestartFor is empty unless the unit runs and must be restarted.
	RestartFor []string
	Warnings   []string
}

// Launches reports whether the unit must be started or restarted.
func (n *Needs) Launches() bool { return !n.Status.Running() || len(n.RestartFor) > 0 }

// Warn adds a warning.
func (n *Needs) Warn(format string, args ...any) {
	n.Warnings = append(n.Warnings, fmt.Sprintf(format, args...))
}

// Needs compares the unit with the request, and changes nothing.
func (r Request) Needs(ctx context.Context, manager *systemd.Manager, ledger Ledger) (*Needs, error) {
	status, err := manager.Status(ctx, r.Unit)
	if err != nil {
		return nil, err
	}
	needs := &Needs{Status: status}
	if needs.Reload, err = manager.NeedsReload(ctx, status); err != nil {
		return nil, err
	}
	switch unusable := status.Usable(); {
	case unusable == nil, needs.Reload:
	case errors.Is(unusable, systemd.ErrNoUnit) && r.MayBeMissing:
		needs.Warn("%s does not exist yet; an earlier state must install it", status.Unit)
	default:
		return nil, unusable
	}
	if r.Enable != nil {
		if differ, err := manager.LinksDiffer(ctx, status, *r.Enable); err != nil {
			return nil, err
		} else if differ {
			needs.Enable = r.Enable
		}
	}
	if needs.Inspection, err = r.inspect(status, ledger); err != nil {
		return nil, err
	}
	for _, lost := range needs.Inspection.Warnings {
		needs.Warn("%s; if one has changed since, restart it", lost)
	}
	for _, path := range needs.Inspection.Absent {
		needs.Warn("%s, in restart_on, does not exist", path)
	}
	if status.Running() {
		needs.RestartFor = r.restartReasons(needs.Inspection)
	}
	needs.Reload = needs.Reload || needs.Launches() && needs.Inspection.Redefined
	return needs, nil
}

func (r Request) inspect(status systemd.Status, ledger Ledger) (*Inspection, error) {
	in, err := ledger.Inspect(status, r.RestartOn)
	if err == nil {
		err = in.AddOptional(r.RestartOnOptional)
	}
	if err == nil && r.Inspect != nil {
		err = r.Inspect(status, in)
	}
	return in, err
}

func (r Request) restartReasons(in *Inspection) (reasons []string) {
	if r.RestartFor != "" {
		reasons = append(reasons, r.RestartFor)
	}
	if in.Binary != "" {
		reasons = append(reasons, in.Binary+" was replaced")
	}
	for _, path := range in.Changed {
		reasons = append(reasons, path+" changed")
	}
	return reasons
}

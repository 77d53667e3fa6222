package services

import (
	"strings"

	"saltbridge/saltbridge/service"
)

// changes is what a call does to a unit. It is stored in the job's facts.
type changes struct {
	Reloaded bool  `json:"reloaded,omitempty"`
	Enabled  *bool `json:"enabled,omitempty"`
	Started  bool  `json:"started,omitempty"`
	// Restarted gives the reasons.
	Restarted string `json:"restarted,omitempty"`
}

func (c changes) some() bool { return c != changes{} }

func (c changes) withLaunch(needs *service.Needs) changes {
	if c.Started = !needs.Status.Running(); !c.Started {
		c.Restarted = strings.Join(needs.RestartFor, "; ")
	}
	return c
}

// String completes "the unit was", as in "enabled and restarted (/etc/x changed)".
func (c changes) String() string {
	var done []string
	if c.Reloaded {
		done = append(done, "read anew from its files")
	}
	if c.Enabled != nil {
		done = append(done, map[bool]string{true: "enabled", false: "disabled"}[*c.Enabled])
	}
	if c.Started {
		done = append(done, "started")
	}
	if c.Restarted != "" {
		done = append(done, "restarted ("+c.Restarted+")")
	}
	return strings.Join(done, " and ")
}

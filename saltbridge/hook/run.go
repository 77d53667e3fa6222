package hook

import (
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// ErrFailed says that a hook ran, or should have, and did not succeed.
var ErrFailed = errors.New("the hook failed")

// Launch starts an installed hook anew. A plain restart would also restart
// each unit that requires it. It calls record just before the start.
func (inst Installer) Launch(ctx context.Context, unit string, record func(previous string) error) (*systemd.Launch, error) {
	status, err := inst.Manager.StopAlone(ctx, unit)
	if err != nil {
		return nil, err
	}
	in, err := inst.Ledger.Inspect(status, inst.paths(unit))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(status.Usable(), record(status.Invocation), in.BeforeLaunch(status)); err != nil {
		return nil, err
	}
	return inst.Manager.Launch(ctx, status)
}

// Await waits for the end of a launch, or with a nil one for the end of a run
// that may be under way. It returns what a launched or failed run printed.
func (inst Installer) Await(ctx context.Context, unit string, launch *systemd.Launch, progress func(string)) (string, error) {
	status, err := inst.Manager.Await(ctx, unit, progress, func(_ context.Context, s systemd.Status) (check.Finding, error) {
		switch {
		case s.Busy && s.Stopped():
			return check.Fail("it waits for the units that it comes after"), nil
		case s.Busy || !s.Active() && !s.Stopped():
			return check.Fail("it is still running"), nil
		case launch != nil && !launch.Began(s):
			if why := inst.Manager.WhyNotBegun(launch, s); why != systemd.SkippedByCondition {
				return check.Finding{}, fmt.Errorf("%w: %s %s", ErrFailed, unit, why)
			}
		case !s.Succeeded():
			return check.Finding{}, fmt.Errorf("%w: %s %s", ErrFailed, unit, s.Ending())
		}
		return check.Pass("it has ended"), nil
	})
	var output string
	if launch != nil && launch.Began(status) || launch == nil && err != nil {
		output = inst.lastLines(ctx, unit, status.Began)
	}
	if err != nil {
		return output, service.WithJournal(err, output)
	}
	in, err := inst.Ledger.Inspect(status, inst.paths(unit))
	if err != nil {
		return output, err
	}
	return output, in.Settle(status, "")
}

package running

import (
	"errors"
	"fmt"

	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/pulling"
)

// RunArgs are the arguments of run_container, which a hook takes too.
type RunArgs struct {
	Name             string  `arg:"name,required" help:"A label for the run."`
	Image            string  `arg:"image,required,image" help:"The image: NAME[:TAG][@DIGEST], oci:PATH[:TAG] or docker-archive:PATH[:NAME:TAG]."`
	SuccessRetcodes  []int   `arg:"success_retcodes" default:"0" help:"The exit codes that mean success. Any other fails, 0 too."`
	Collect          Collect `arg:"collect" help:"Files or directories to copy to the host after a success, each atomically. A directory's contents land in the host path."`
	CollectOnFailure bool    `arg:"collect_on_failure" help:"Collect after a failure or a timeout too."`
	OnceArgs
	CollectStyleArgs
	ContainerArgs
	pulling.PlaceArgs
}

func (a *RunArgs) Validate() error {
	if err := arg.SortRetcodes(a.SuccessRetcodes); err != nil {
		return err
	}
	if err := a.check(); err != nil {
		return err
	}
	if len(a.Collect) == 0 && a.CollectStyleArgs != (CollectStyleArgs{}) {
		return errors.New("collect_user, collect_group and collect_mode need collect")
	}
	for _, one := range a.Collect {
		if err := mountTargetsOf(a.Spec()).checkCollectable(one.Source); err != nil {
			return fmt.Errorf("collect: %w", err)
		}
	}
	return nil
}

package staticpod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/content"
)

// reactionTime is what the kubelet is given to act on a file that it has read.
const reactionTime = 3 * time.Second

// checkOrigin makes sure that a pod comes from the manifest as it is now. A
// stamp proves that only for this job's own write, since an editor keeps it.
func (w *watch) checkOrigin(ctx context.Context, pod sandbox, containers []*cri.Container) error {
	changed := content.ChangeTime(w.Path)
	seen, _ := time.Parse(time.RFC3339Nano, pod.Annotations[seenAnnotation])
	switch {
	case w.written:
		return nil
	case w.restored:
		// The kubelet may have begun to stop it for the manifest that failed.
		if firstCreated(containers).Before(w.Began) && time.Since(changed) < w.wanted.gracePeriod()+reactionTime {
			return errors.New("the old pod may be stopping")
		}
		return nil
	case seen.After(changed), w.known.UID == w.uid && w.known.Manifest == w.Ledger.digestOf(w.wanted):
		return nil
	}
	// The file is newer than the pod, but may say the same. Then the pod outlives
	// the time in which a kubelet would have replaced it.
	for i, spec := range w.wanted.lasting() {
		status, started, err := w.runtime.inspect(ctx, containers[i].Id)
		if err != nil {
			return err
		}
		if part := differingPart(spec, status, started); part != "" {
			return fmt.Errorf("the container %s runs with another %s than %s has", spec.Name, part, w.Path)
		}
	}
	running := findKubelet()
	if err := running.checkAlive(ctx); err != nil {
		return err
	}
	if time.Since(latestOf(changed, running.started)) < running.rescanPeriod()+w.wanted.gracePeriod()+reactionTime {
		return fmt.Errorf("%s is newer than the pod, which the kubelet may yet replace", w.Path)
	}
	if w.readJournal(ctx); w.hopeless {
		return errOldPodRuns
	}
	return nil
}

// differingPart compares what the runtime shows. It passes over text with a $,
// which the kubelet may have expanded.
func differingPart(spec corev1.Container, status *cri.ContainerStatus, started *process) string {
	if image := status.Image.GetUserSpecifiedImage(); image != "" && image != spec.Image {
		return "image"
	}
	if started == nil {
		return ""
	}
	words := slices.Concat(spec.Command, spec.Args)
	// Without a command, the image's entry point comes first.
	extra := len(started.Args) - len(words)
	isSame := func(wanted, got string) bool { return wanted == got || strings.Contains(wanted, "$") }
	if extra < 0 || extra > 0 && len(spec.Command) > 0 || !slices.EqualFunc(words, started.Args[extra:], isSame) {
		return "command"
	}
	values := map[string]string{}
	for _, variable := range spec.Env {
		if variable.ValueFrom == nil {
			values[variable.Name] = variable.Value
		}
	}
	for name, value := range values {
		if !strings.Contains(value, "$") && !slices.Contains(started.Env, name+"="+value) {
			return "environment"
		}
	}
	return ""
}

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
	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/wait"
)

const (
	// crashLimit is how many times a container may end before the pod is given up.
	crashLimit = 3
	// journalPeriod spaces out the reads of the kubelet's journal.
	journalPeriod = 2 * time.Second
)

var watchPace = wait.Pace{First: 100 * time.Millisecond, Longest: 500 * time.Millisecond}

// ErrNotReady marks a pod that did not come up.
var ErrNotReady = errors.New("the pod is not ready")

// watch waits for the pod of one manifest.
type watch struct {
	*job
	wanted *Manifest
	// written and restored say that this job has just put the manifest in place.
	written, restored bool
	// replaced are containers that do not count.
	replaced []string
	opened   time.Time

	// What the looks have found so far.
	uid         string
	hopeless    bool
	complaints  complaints
	journalRead time.Time
	// ended has the IDs of the runs that have ended, by container.
	ended map[string][]string
	// startedUp has the containers whose startup probe has passed.
	startedUp map[string]bool
	// logName and logPath are those of the container that is at fault.
	logName, logPath string
}

// readyPod is what a watch has found in the end.
type readyPod struct {
	uid        string
	containers []*cri.Container
}

func (j *job) newWatch(m *Manifest) *watch {
	now := time.Now()
	return &watch{job: j, wanted: m, opened: now, journalRead: now, ended: map[string][]string{}, startedUp: map[string]bool{}}
}

func (w *watch) await(parent context.Context, limit time.Duration) (readyPod, error) {
	ctx, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	var ready readyPod
	var fault error
	err := watchPace.Until(ctx, func() (bool, error) {
		var found error
		if ready, found = w.look(ctx); found == nil {
			return true, nil
		}
		// A look that the deadline cut short says nothing about the pod.
		if fault == nil || !wait.Ended(ctx) {
			fault = found
		}
		if time.Since(w.journalRead) >= journalPeriod && !wait.Ended(ctx) {
			w.readJournal(ctx)
		}
		if w.hopeless {
			return false, fault
		}
		w.Progress(fmt.Sprintf("Waiting for %s: %s", w.wanted.name(), w.masker.Text(fault.Error())))
		return false, nil
	})
	switch {
	case err == nil:
		return ready, nil
	case w.hopeless:
		return ready, explained{text: w.describe("does not come up", fault), cause: ErrNotReady}
	case parent.Err() != nil:
		return ready, explained{text: w.describe("is not ready yet", fault), cause: parent.Err()}
	}
	return ready, explained{text: w.describe("is not ready after "+scalar.FormatDuration(limit), fault), cause: ErrNotReady}
}

func (w *watch) readJournal(ctx context.Context) {
	since := content.ChangeTime(w.Path)
	if !w.written && !w.restored {
		// A refusal is repeated with each rescan, and an older failure may be over.
		since = latestOf(since, w.opened.Add(-w.kubelet.rescanPeriod()))
	}
	w.complaints = readComplaints(ctx, since, w.Path, w.uid)
	w.journalRead = time.Now()
	w.hopeless = w.hopeless || w.complaints.refusal != "" || w.written && w.complaints.isHopeless()
}

func (w *watch) describe(verdict string, fault error) string {
	if w.complaints.refusal != "" {
		return fmt.Sprintf("the kubelet refuses %s: %s", w.Path, shorten(w.masker.Text(w.complaints.refusal)))
	}
	lines := []string{fmt.Sprintf("%s %s: %s", w.wanted.name(), verdict, w.masker.Text(fault.Error()))}
	if log := readLog(w.logPath, w.masker); log != "" {
		lines = append(lines, fmt.Sprintf("The log of %s ends:", w.logName), log)
	} else if w.complaints.failure != "" {
		lines = append(lines, "The kubelet says: "+shorten(w.masker.Text(w.complaints.failure)))
	}
	return strings.Join(lines, "\n")
}

// look returns the pod if it is ready now, and else what it lacks.
func (w *watch) look(ctx context.Context) (readyPod, error) {
	sandboxes, err := w.sandboxes(ctx)
	if err != nil {
		return readyPod{}, err
	}
	index := slices.IndexFunc(sandboxes, func(s sandbox) bool {
		return s.isUp() && s.Annotations[stampAnnotation] == w.wanted.stamp()
	})
	// Until it has stopped, the old pod answers the new one's probes.
	for i, s := range sandboxes {
		if i != index && slices.ContainsFunc(s.containers, isRunning) {
			return readyPod{}, errOldPodRuns
		}
	}
	if index < 0 {
		return readyPod{}, errors.New("the kubelet has not started it; its log may say why")
	}
	pod := sandboxes[index]
	w.uid = pod.Metadata.GetUid()
	ready := readyPod{uid: w.uid}
	if ready.containers, err = w.checkRunning(ctx, pod); err != nil {
		return ready, err
	}
	if err := w.checkOrigin(ctx, pod, ready.containers); err != nil {
		return ready, err
	}
	for i, spec := range w.wanted.lasting() {
		if err := w.checkReady(ctx, pod, spec, ready.containers[i].Id); err != nil {
			return ready, err
		}
	}
	return ready, w.checkMember(ctx)
}

var errOldPodRuns = errors.New("the old pod still runs")

// checkRunning returns the lasting containers, in their order.
func (w *watch) checkRunning(ctx context.Context, pod sandbox) (running []*cri.Container, err error) {
	for _, container := range pod.containers {
		if err := w.noteEnd(ctx, container); err != nil {
			return nil, err
		}
	}
	for _, spec := range w.wanted.lasting() {
		container := pod.latest(spec.Name)
		switch {
		case container != nil && slices.Contains(w.replaced, container.Id):
			return nil, errOldPodRuns
		case !isRunning(container) && len(w.ended[spec.Name]) > 0:
			return nil, fmt.Errorf("the container %s has exited", spec.Name)
		case !isRunning(container):
			return nil, fmt.Errorf("the container %s has not started", spec.Name)
		}
		running = append(running, container)
	}
	return running, nil
}

// noteEnd counts a container that has ended, and fails at the limit.
func (w *watch) noteEnd(ctx context.Context, container *cri.Container) error {
	name := container.Metadata.GetName()
	if container.State != cri.ContainerState_CONTAINER_EXITED || slices.Contains(w.replaced, container.Id) || slices.Contains(w.ended[name], container.Id) {
		return nil
	}
	status, _, err := w.runtime.inspect(ctx, container.Id)
	if err != nil {
		return err
	}
	lasts := slices.ContainsFunc(w.wanted.lasting(), func(c corev1.Container) bool { return c.Name == name })
	if !lasts && status.ExitCode == 0 {
		return nil
	}
	w.ended[name] = append(w.ended[name], container.Id)
	w.logName, w.logPath = name, status.LogPath
	policy := w.wanted.pod.Spec.RestartPolicy
	isLast := policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && status.ExitCode == 0
	if w.hopeless = isLast || len(w.ended[name]) >= crashLimit; !w.hopeless {
		return nil
	}
	how := "keeps exiting, last"
	if isLast {
		how = "has exited"
	}
	return fmt.Errorf("the container %s %s with status %d (%s)", name, how, status.ExitCode, strings.TrimSpace(status.Reason+" "+shorten(w.masker.Text(status.Message))))
}

func (w *watch) checkReady(ctx context.Context, pod sandbox, spec corev1.Container, id string) (err error) {
	status, _, err := w.runtime.inspect(ctx, id)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && len(w.ended[spec.Name]) == 0 {
			w.logName, w.logPath = spec.Name, status.LogPath
		}
	}()
	p := prober{runtime: w.runtime, container: spec, id: id, podAddress: func(ctx context.Context) (string, error) {
		if w.wanted.pod.Spec.HostNetwork {
			return w.kubelet.nodeAddress(ctx, w.name)
		}
		return w.runtime.address(ctx, pod.Id)
	}}
	started := time.Unix(0, status.StartedAt)
	for _, named := range []struct {
		kind  string
		probe *corev1.Probe
	}{{"startup", spec.StartupProbe}, {"liveness", spec.LivenessProbe}, {"readiness", spec.ReadinessProbe}} {
		if named.probe == nil || named.kind == "startup" && (w.startedUp[id] || hasOutlived(named.probe, started)) {
			continue
		}
		if err := p.run(ctx, named.probe); err != nil {
			return fmt.Errorf("the %s probe of %s fails: %w", named.kind, spec.Name, err)
		}
		w.startedUp[id] = true
	}
	if time.Since(started) < w.StableFor {
		return fmt.Errorf("the container %s has yet to run for %s", spec.Name, scalar.FormatDuration(w.StableFor))
	}
	return nil
}

// checkMember asks etcd itself, since a pod's probes may pass without a quorum.
func (w *watch) checkMember(ctx context.Context) error {
	m := memberOf(w.wanted)
	if m == nil || !w.HadQuorum {
		return nil
	}
	_, self, err := m.inspect(ctx, w.Etcd, w.Path)
	if err == nil && !self.Healthy {
		return fmt.Errorf("the member %s is not healthy: %s", self.Name, self.Fault)
	}
	return err
}

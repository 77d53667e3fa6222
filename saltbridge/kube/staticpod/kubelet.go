package staticpod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	kubenet "k8s.io/apimachinery/pkg/util/net"

	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/program"
)

// ErrNoKubelet says that nothing would start a pod.
var ErrNoKubelet = errors.New("the kubelet does not run")

// hostKubelet is this host's kubelet. It has no command while it is stopped,
// or when it is built into another program, as in k3s.
type hostKubelet struct {
	command kubelet.Command
	started time.Time
}

func findKubelet() hostKubelet {
	command, started := kubelet.FindRunning()
	return hostKubelet{command: command, started: started}
}

func (k hostKubelet) checkAlive(ctx context.Context) error {
	url, err := k.command.HealthURL()
	if err != nil || url == "" {
		// Only the command line of a running kubelet leads here.
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err == nil {
		defer answer.Body.Close()
	}
	if err != nil || answer.StatusCode != http.StatusOK {
		return fmt.Errorf("%w, or is not healthy at %s, so nothing would start the pod; start it first", ErrNoKubelet, url)
	}
	return nil
}

// checkReads refuses a file that the kubelet is known not to read.
func (k hostKubelet) checkReads(path string) error {
	if strings.HasPrefix(filepath.Base(path), ".") {
		return fmt.Errorf("%w %s: the kubelet ignores names that start with a dot", ErrInvalid, path)
	}
	read, err := k.command.Setting("--pod-manifest-path", "staticPodPath")
	if err != nil || !filepath.IsAbs(read) || isSameFile(read, path) || isSameFile(read, filepath.Dir(path)) {
		return nil
	}
	// A kubelet in a container may see the folder under a name that this host lacks.
	if _, err := os.Stat(read); err != nil {
		return nil
	}
	return fmt.Errorf("%w %s: the kubelet reads its static pods from %s; set manifest_dir to that", ErrInvalid, path, read)
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// rescanPeriod is how long the kubelet may take to notice a changed file.
func (k hostKubelet) rescanPeriod() time.Duration {
	text, _ := k.command.Setting("--file-check-frequency", "fileCheckFrequency")
	if period, err := time.ParseDuration(text); err == nil && period > 0 {
		return period
	}
	return 20 * time.Second
}

// nodeAddress is where the kubelet probes a pod in the host's network.
func (k hostKubelet) nodeAddress(ctx context.Context, node string) (string, error) {
	given, _, _ := strings.Cut(k.command.Flag("--node-ip"), ",")
	if ip := net.ParseIP(given); ip != nil && !ip.IsUnspecified() {
		return given, nil
	}
	named, _ := net.DefaultResolver.LookupIP(ctx, "ip", node)
	own, _ := net.InterfaceAddrs()
	for _, ip := range named {
		isOwn := slices.ContainsFunc(own, func(address net.Addr) bool { return strings.HasPrefix(address.String(), ip.String()+"/") })
		if isOwn && ip.IsGlobalUnicast() {
			return ip.String(), nil
		}
	}
	ip, err := kubenet.ChooseHostInterface()
	if err != nil {
		return "", errors.New("this node's address is unknown; give the probe a host")
	}
	return ip.String(), nil
}

// complaints is what the kubelet has last logged about one pod. It tells
// nobody else that it refuses a manifest, or cannot start a container.
type complaints struct{ refusal, failure string }

// readComplaints finds none where the kubelet does not log to the journal.
func readComplaints(ctx context.Context, since time.Time, path, uid string) complaints {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	journal, _ := program.Command{Path: "journalctl", MaxOutput: 1 << 20, Args: []string{
		"--output=cat", "--quiet", "--no-pager", fmt.Sprintf("--since=@%d.%06d", since.Unix(), since.Nanosecond()/1000),
		"_COMM=kubelet", "_COMM=hyperkube", "_COMM=k3s-server", "_COMM=k3s-agent",
	}}.Log(ctx)
	return parseComplaints(journal, path, uid)
}

func parseComplaints(journal, path, uid string) (found complaints) {
	for line := range strings.Lines(journal) {
		_, rest, _ := strings.Cut(line, " err=")
		quoted, _ := strconv.QuotedPrefix(rest)
		cause, err := strconv.Unquote(quoted)
		isRefusal := strings.Contains(line, `"Could not process manifest file"`) || strings.Contains(line, `"Unable to process watch event"`)
		switch {
		case err != nil:
		case isRefusal && namesFile(line, path) && !strings.Contains(cause, "no such file"):
			found.refusal = cause
		case uid != "" && strings.Contains(line, `"Error syncing pod`) && strings.Contains(line, uid):
			found.failure = cause
		}
	}
	return found
}

func namesFile(line, path string) bool {
	name := "/" + filepath.Base(path)
	return strings.Contains(line, name+`"`) || strings.Contains(line, name+`\"`)
}

// isHopeless tells the failures that no retry mends from those of a slow or absent registry.
func (c complaints) isHopeless() bool {
	says := func(text string) bool { return strings.Contains(c.failure, text) }
	absent := says(": not found") || says("manifest unknown")
	return says("InvalidImageName") || says("ErrImageNeverPull") || says("ErrImagePull") && absent
}

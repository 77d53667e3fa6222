package health

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/check"
)

// nodeMarker is written by calico/node when it first starts on a host.
const nodeMarker = "var/lib/calico/nodename"

type felixFacts struct {
	URL    string `json:"url"`
	Status int    `json:"status"`
	Body   string `json:"body"`
}

func (r *round) checkFelix(ctx context.Context) check.Finding {
	felix := r.felix()
	host := cmp.Or(felix.setting("FELIX_HEALTHHOST"), "localhost")
	port := cmp.Or(felix.setting("FELIX_HEALTHPORT"), "9099")
	url := cmp.Or(r.FelixURL, "http://"+net.JoinHostPort(host, port)+"/readiness")
	facts, err := askFelix(ctx, url)
	switch {
	case err == nil && facts.Status >= 200 && facts.Status < 300:
		return check.Pass("Felix is ready").WithFacts(facts)
	case err == nil:
		return check.Fail("Felix is not ready: %s answered %d", url, facts.Status).WithFacts(facts)
	case !errors.Is(err, syscall.ECONNREFUSED), calico.IsYes(felix.setting("FELIX_HEALTHENABLED")):
		return check.Fail("cannot reach Felix at %s: %v", url, err)
	case felix == nil && exists(r.Root, nodeMarker):
		return check.Fail("Felix is not running, though calico/node has run on this host (/%s)", nodeMarker)
	case felix == nil:
		// Without BIRD, no other check would tell that this node lacks Calico.
		return check.Fail("Felix is not running: there is no such process, and nothing listens at %s", url)
	}
	return check.Skip("nothing listens at %s; Felix serves it only with FELIX_HEALTHENABLED=true", url)
}

func askFelix(ctx context.Context, url string) (felixFacts, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return felixFacts{}, err
	}
	// No proxy and no redirect: only Felix itself is to answer.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return felixFacts{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4096))
	return felixFacts{url, response.StatusCode, strings.ToValidUTF8(string(body), "")}, err
}

// felixProcess is a running Felix, whose environment is that of calico/node.
type felixProcess struct{ environment []string }

// findFelix looks in this network namespace, which calico/node shares with
// its host. It returns nil if there is none.
func findFelix(root string) *felixProcess {
	ours, _ := os.Readlink(filepath.Join(root, "proc/self/ns/net"))
	processes, _ := filepath.Glob(filepath.Join(root, "proc/[0-9]*"))
	for _, process := range processes {
		if !isFelix(readNULSeparated(filepath.Join(process, "cmdline"))) || !isTrusted(process) {
			continue
		}
		if theirs, _ := os.Readlink(filepath.Join(process, "ns/net")); theirs == ours {
			return &felixProcess{readNULSeparated(filepath.Join(process, "environ"))}
		}
	}
	return nil
}

func isFelix(args []string) bool {
	switch filepath.Base(args[0]) {
	case "calico-felix":
		return true
	case "calico-node", "calico":
		return slices.Contains(args, "-felix") || slices.Contains(args, "felix")
	}
	return false
}

// isTrusted keeps other users from steering the checks with a look-alike.
func isTrusted(process string) bool {
	var owner syscall.Stat_t
	return syscall.Stat(process, &owner) == nil && (owner.Uid == 0 || int(owner.Uid) == os.Geteuid())
}

// readNULSeparated gives one empty word for a process that has just ended.
func readNULSeparated(path string) []string {
	text, _ := os.ReadFile(path)
	return strings.Split(string(text), "\x00")
}

// setting is in lower case, and empty if there is no process or no such variable.
func (p *felixProcess) setting(name string) string {
	if p == nil {
		return ""
	}
	for _, entry := range p.environment {
		if key, value, _ := strings.Cut(entry, "="); strings.EqualFold(key, name) {
			return strings.ToLower(value)
		}
	}
	return ""
}

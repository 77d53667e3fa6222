package netfilter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/program"
)

// ErrNoIptables says that the host lacks the program for a back end.
var ErrNoIptables = errors.New("it is not installed")

// The back ends. Auto is the one that the host's "iptables" uses.
const (
	Auto   = "auto"
	Nft    = "nft"
	Legacy = "legacy"
)

// backend is one of the kernel's two sets of rules, both of which see each packet.
type backend struct{ name, program string }

// findProgram also looks where a PATH without sbin would miss it.
func findProgram(name string) string {
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name), filepath.Join("/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

// findBackends lists the host's own first.
func findBackends(ctx context.Context) (backends []backend, err error) {
	if program := findProgram("iptables"); program != "" {
		version, err := run(ctx, "", program, "--version")
		if err != nil {
			return nil, err
		}
		backends = []backend{{Legacy, program}}
		if strings.Contains(version, "nf_tables") {
			backends[0].name = Nft
		}
	}
	for _, name := range []string{Nft, Legacy} {
		if program := findProgram("iptables-" + name); program != "" && (backends == nil || backends[0].name != name) {
			backends = append(backends, backend{name, program})
		}
	}
	return backends, nil
}

func (b backend) list(ctx context.Context, table, chain string) ([]rule, error) {
	// Listing a legacy table creates it, and other programs then take the host
	// for one that uses the legacy back end.
	if b.name == Legacy {
		tables, err := os.ReadFile("/proc/net/ip_tables_names")
		if errors.Is(err, fs.ErrNotExist) || err == nil && !slices.Contains(strings.Fields(string(tables)), table) {
			return nil, nil
		}
	}
	listing, err := run(ctx, "", b.program, "-w", "-t", table, "-S", chain)
	return parseRules(chain, listing), err
}

// reader gives a walk the chains of one table.
func (b backend) reader(ctx context.Context, table string) func(chain string) ([]clause, error) {
	return func(chain string) ([]clause, error) {
		rules, err := b.list(ctx, table, chain)
		return clausesOf(rules), err
	}
}

// commit makes all of the changes or none, and no packet sees them half made.
func (b backend) commit(ctx context.Context, commands []string) error {
	_, err := run(ctx, "*nat\n"+strings.Join(commands, "\n")+"\nCOMMIT\n", b.program+"-restore", "-w", "--noflush")
	return err
}

// maxListing is far above the rules of a large cluster's kube-proxy.
const maxListing = 1 << 30

func run(ctx context.Context, input, path string, args ...string) (string, error) {
	output, complaint, err := program.Command{Path: path, Args: args, Stdin: input, MaxOutput: maxListing}.Output(ctx)
	if err != nil && complaint != "" && ctx.Err() == nil {
		err = fmt.Errorf("%w: %s", err, complaint)
	}
	if err != nil {
		return "", fmt.Errorf("cannot run %s: %w", path, err)
	}
	return string(output), nil
}

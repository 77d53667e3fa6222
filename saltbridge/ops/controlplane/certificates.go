package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/pki"
)

type certificatesArgs struct {
	Name    string        `arg:"name,path" help:"A certificate, a kubeconfig, or a folder in which to find both. It may be left out when ports are given."`
	Also    []string      `arg:"also,path" help:"More such paths."`
	MinDays int           `arg:"min_days" default:"30" help:"For how many more days each certificate must be valid."`
	Exclude []string      `arg:"exclude" help:"Globs for names, or for paths below a folder, to pass over."`
	Ports   []portArg     `arg:"ports" help:"Ports whose certificate is checked too. One without a file must not serve a certificate that the paths have replaced."`
	WaitFor time.Duration `arg:"wait_for" help:"How long to wait for the faults to go, as after a restart. When unset: it looks once."`
}

func (a *certificatesArgs) Validate() error {
	if a.Name == "" && len(a.Also) == 0 && len(a.Ports) == 0 {
		return errors.New("there is nothing to check; give a path, or ports")
	}
	if a.MinDays < 0 {
		return errors.New("min_days must not be negative")
	}
	for i, pattern := range a.Exclude {
		pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, a.Name+"/"), "./")
		if a.Exclude[i] = strings.TrimSuffix(pattern, "/"); !doublestar.ValidatePattern(pattern) {
			return fmt.Errorf("exclude: %q is not a glob", pattern)
		}
	}
	return nil
}

// portArg is a port on this host, HOST:PORT, or a map that adds a file and a server name.
type portArg struct{ portMap }

type portMap struct {
	Address    string `arg:"address,required"`
	File       string `arg:"file,path"`
	ServerName string `arg:"server_name"`
}

func (*portArg) ArgType() string { return "[HOST:]PORT, or {address, file, server_name}" }

func (p *portArg) DecodeArg(value any) error {
	entries, isMap := value.(map[string]any)
	if !isMap {
		entries = map[string]any{"address": value}
	}
	if number, ok := entries["address"].(int64); ok {
		entries["address"] = strconv.FormatInt(number, 10)
	}
	if err := op.DecodeValue(entries, &p.portMap); err != nil {
		return err
	}
	address := strings.TrimSuffix(strings.TrimPrefix(p.Address, "https://"), "/")
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || strings.Contains(host, "@") {
		return errors.New("want a port such as 6443 or 192.0.2.1:6443")
	}
	p.Address = net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)
	return nil
}

func certificatesOperation() *op.Operation {
	return op.Declare(op.Spec[certificatesArgs]{
		Info: op.Info{
			Function: "check_certificates", State: "certificates_valid", Kind: op.Query, Timeout: 10 * time.Minute,
			Codes: map[error]op.Code{pki.ErrNone: op.NotFound},
			Help: `Check that certificates last, match their keys, and are the ones being served.

It names each certificate that expires too soon, each key that does not match,
and each port that still serves an old certificate. The data lists the
certificates, soonest expiry first, and the faults. No key is ever shown.`,
			Example: "/etc/kubernetes min_days=60 ports=6443",
			StateExample: `/etc/kubernetes:
  saltbridge.certificates_valid:
    - min_days: 60
    - ports:
      - {address: 6443, file: /etc/kubernetes/pki/apiserver.crt}`,
		},
		Plan: planCertificates,
	})
}

func planCertificates(ctx context.Context, call *op.Call, args *certificatesArgs) (*op.Plan, error) {
	var survey *pki.Survey
	var err error
	finding := lookFor(ctx, call, args.WaitFor, func(ctx context.Context) check.Finding {
		if survey, err = args.survey(ctx); err != nil {
			return check.Fail("%v", err)
		}
		return judgeSurvey(survey)
	})
	missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, pki.ErrNone)
	if mayCome := missing && call.IsStateDryRun(); err != nil && !mayCome {
		return nil, err
	}
	plan := &op.Plan{Result: op.Result{Comment: finding.Detail, Data: map[string]any{
		"valid": finding.Verdict == check.Passed, "certificates": survey.Certificates, "faults": survey.Faults,
	}}}
	switch {
	case finding.Verdict == check.Passed:
	case call.IsStateDryRun():
		// An earlier state may be about to make or renew them.
		plan.Comment = "Would check again. At present:\n" + plan.Comment
	default:
		return plan, op.Errorf(op.Unhealthy, "%s", finding.Detail)
	}
	return plan, nil
}

func (a *certificatesArgs) survey(ctx context.Context) (*pki.Survey, error) {
	survey := &pki.Survey{Now: time.Now(), MinDays: a.MinDays, Exclude: a.Exclude, Certificates: []pki.Certificate{}, Faults: []pki.Fault{}}
	for _, path := range slices.Concat([]string{a.Name}, a.Also) {
		if path == "" {
			continue
		}
		if err := survey.AddPath(ctx, path); err != nil {
			return survey, err
		}
	}
	var ports []pki.Port
	for _, port := range a.Ports {
		ports = append(ports, pki.Port{Address: port.Address, ServerName: port.ServerName, File: port.File})
	}
	survey.AddPorts(ctx, ports)
	slices.SortStableFunc(survey.Certificates, func(a, b pki.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return survey, nil
}

func judgeSurvey(survey *pki.Survey) check.Finding {
	if len(survey.Faults) == 0 {
		first := survey.Certificates[0]
		return check.Pass("Certificates checked: %d. The first to expire is %s, in %d days.", len(survey.Certificates), first.Where, first.DaysLeft)
	}
	lines := make([]string, len(survey.Faults))
	for i, fault := range survey.Faults {
		lines[i] = fault.String()
	}
	return check.Fail("%s", strings.Join(lines, "\n"))
}

package service

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Probe asks a service whether it works, in one of three ways.
type Probe struct {
	// HTTP is a URL that must answer a GET with a status from 200 to 399.
	HTTP string `json:"http,omitempty"`
	// Insecure accepts any certificate.
	Insecure bool `json:"insecure,omitempty"`
	// TCP is a HOST:PORT that must accept a connection.
	TCP string `json:"tcp,omitempty"`
	// Command must exit with status 0.
	Command []string `json:"command,omitempty"`
	// Timeout limits one attempt.
	Timeout time.Duration `json:"timeout"`
}

// Validate checks that the probe asks in exactly one way.
func (p Probe) Validate() error {
	ways := 0
	for _, given := range []bool{p.HTTP != "", p.TCP != "", len(p.Command) > 0} {
		if given {
			ways++
		}
	}
	switch {
	case ways != 1:
		return errors.New("want exactly one of http, tcp and command")
	case p.Timeout <= 0:
		return errors.New("want a timeout above zero")
	case p.HTTP != "":
		if u, err := url.Parse(p.HTTP); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("want a URL that starts with http:// or https://")
		}
	case p.TCP != "":
		// A login before the host would reach the result.
		host, port, _ := net.SplitHostPort(p.TCP)
		if number, err := net.LookupPort("tcp", port); err != nil || number == 0 || strings.Contains(host, "@") {
			return errors.New("want HOST:PORT")
		}
	}
	return nil
}

// Public reports whether the probe has no place that could hold a secret.
func (p Probe) Public() bool { return len(p.Command) == 0 && p.HTTP == publicURL(p.HTTP) }

func publicURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}

// Check makes one attempt.
func (p Probe) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	var what string
	var err error
	switch {
	case p.HTTP != "":
		what, err = publicURL(p.HTTP), p.get(ctx)
	case p.TCP != "":
		what, err = p.TCP, p.connect(ctx)
	default:
		what, err = "by "+p.Command[0], p.run(ctx)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the probe %s gives no answer within %v", what, p.Timeout)
	}
	return fmt.Errorf("the probe %s fails: %w", what, err)
}

func (p Probe) get(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.HTTP, nil)
	if err != nil {
		return err
	}
	// A bare transport uses no proxy and follows no redirect, so the answer is
	// the service's own.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: p.Insecure}}
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %s", response.Status)
	}
	return nil
}

func (p Probe) connect(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.TCP)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (p Probe) run(ctx context.Context) error {
	output, err := Output(ctx, p.Command[0], p.Command[1:]...)
	if err != nil && output != "" {
		return fmt.Errorf("%w: %s", err, output)
	}
	return err
}

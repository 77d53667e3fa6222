package registry

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
)

// failure is what went wrong with one request.
type failure struct {
	// kind is, or wraps, one of package image's errors.
	kind error
	text string
	// passing says that the same request may work later.
	passing bool
	// retryAfter is the pause that the server asked for.
	retryAfter time.Duration
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.kind }

const maxErrorBody = 16 << 10

// refusal describes an unwanted response, and closes it.
func refusal(response *http.Response, login Login) *failure {
	defer response.Body.Close()
	code := response.StatusCode
	f := &failure{
		kind: image.ErrUnavailable,
		text: fmt.Sprintf("%s answered %d %s", response.Request.URL.Host, code, http.StatusText(code)),
	}
	var body struct{ Errors []struct{ Message string } }
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&body) == nil && len(body.Errors) > 0 {
		f.text += fmt.Sprintf(" (%.200q)", login.Scrub(body.Errors[0].Message))
	}
	switch {
	case code == http.StatusNotFound:
		f.kind, f.text = image.ErrNotFound, "not found: "+f.text
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		f.kind, f.text = image.ErrDenied, fmt.Sprintf("access was refused with %v: %s", login, f.text)
	case code == http.StatusTooManyRequests, code == http.StatusRequestTimeout, code >= http.StatusInternalServerError:
		f.passing, f.retryAfter = true, parseRetryAfter(response.Header)
	}
	return f
}

// parseRetryAfter measures a date against the server's own clock.
func parseRetryAfter(header http.Header) time.Duration {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}

// speaksNoTLS also holds for a server that refuses a TLS greeting with a bare
// error page, which net/http does not take for HTTP.
func speaksNoTLS(err error) bool {
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok && record.Conn != nil || errors.Is(err, http.ErrSchemeMismatch)
}

// noAnswer describes a request that got no response. A server that cannot be
// dialled is worth waiting for only if it has answered before.
func noAnswer(host string, err error, answeredBefore bool) *failure {
	// The URL may be a redirect's, with a signature in it.
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	f := &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("cannot reach %s: %v", host, err), passing: true}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		f.passing, f.text = false, f.text+"; give its CA as ca_file, or put it in certs.d"
	case speaksNoTLS(err):
		f.passing, f.text = false, f.text+"; set plain_http for that host to allow it"
	case errors.Is(err, errForbiddenTarget), network != nil && network.Op == "remote error":
		f.passing = false
	case network != nil && (network.Op == "dial" || network.Op == "proxyconnect"):
		f.passing = answeredBefore
	}
	return f
}

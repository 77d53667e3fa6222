package registry

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// failure is what went wrong with one request.
type failure struct {
	// kind is, or wraps, one of package image's errors.
	kind error
	text string
	// temporary says that the same request may work later.
	temporary bool
	// retryAfter is the pause that the server asked for.
	retryAfter time.Duration
	// status is the server's answer, if it gave one.
	status int
	// login is the one that was refused.
	login keychain.Login
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.kind }

const maxErrorBody = 16 << 10

// refusal describes an unwanted response, and closes it. The server's own words
// are quoted, less all that it was sent in confidence. Those of a redirect's
// target are not, since they may repeat the signed address.
func (s *server) refusal(response *http.Response, login keychain.Login) *failure {
	request := response.Request
	if request.Response != nil {
		return describeRefusal(response, login, nil)
	}
	var secrets []string
	for _, key := range append(slices.Collect(maps.Keys(s.header)), "Authorization") {
		for _, value := range request.Header.Values(key) {
			// A value may be a scheme and a token.
			secrets = append(secrets, value, value[strings.LastIndexByte(value, ' ')+1:])
			if encoded, ok := strings.CutPrefix(value, "Basic "); ok {
				_, password, _ := keychain.SplitBasic(encoded) // What is malformed is scrubbed as it stands.
				secrets = append(secrets, password)
			}
		}
	}
	return describeRefusal(response, login, func(words string) string { return keychain.Scrub(login.Scrub(words), secrets...) })
}

// errorCodes are those of the distribution specification that a pull can meet.
var errorCodes = []string{
	"BLOB_UNKNOWN", "DENIED", "DIGEST_INVALID", "MANIFEST_UNKNOWN", "NAME_INVALID", "NAME_UNKNOWN", "TOOMANYREQUESTS", "UNAUTHORIZED", "UNSUPPORTED",
}

// describeRefusal quotes the response's message only through makeSafe.
func describeRefusal(response *http.Response, login keychain.Login, makeSafe func(string) string) *failure {
	defer response.Body.Close()
	code := response.StatusCode
	f := &failure{
		kind: image.ErrUnavailable, status: code, login: login,
		text: fmt.Sprintf("%s answered %d %s", response.Request.URL.Host, code, http.StatusText(code)),
	}
	var body struct {
		Errors []struct{ Code, Message string }
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBody)).Decode(&body) == nil && len(body.Errors) > 0 {
		switch first := body.Errors[0]; {
		case makeSafe != nil:
			f.text += fmt.Sprintf(" (%.200q)", makeSafe(first.Message))
		case slices.Contains(errorCodes, first.Code):
			f.text += " (" + first.Code + ")"
		}
	}
	switch {
	case code == http.StatusNotFound:
		f.kind, f.text = image.ErrNotFound, "not found: "+f.text
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		f.kind, f.text = image.ErrDenied, fmt.Sprintf("access was refused with %v: %s", login, f.text)
	case code == http.StatusTooManyRequests, code == http.StatusRequestTimeout, code >= http.StatusInternalServerError:
		f.temporary, f.retryAfter = true, parseRetryAfter(response.Header)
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

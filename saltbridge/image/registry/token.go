package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

const maxTokenAnswer = 1 << 20

// fetchToken asks the token server that host named in its challenge.
func (s *server) fetchToken(
	ctx context.Context, host string, challenge map[string]string, repository string, login keychain.Login,
) (grant, *failure) {
	// The address is not quoted: it may have a signature in it.
	realm, err := url.Parse(challenge["realm"])
	if err != nil || realm.Host == "" || realm.Scheme != "http" && realm.Scheme != "https" {
		return grant{}, &failure{kind: image.ErrUnavailable,
			text: fmt.Sprintf("cannot log in to %s: it names no usable token server", host)}
	}
	// An anonymous token is no secret, and cannot change what the registry sends.
	if err := s.settings.mayFollow(s.endpoint, realm, login.Anonymous()); err != nil {
		kind := image.ErrUnavailable
		if s.settings.mayFollow(s.endpoint, realm, true) == nil {
			kind = image.ErrDenied
		}
		return grant{}, &failure{kind: kind, text: fmt.Sprintf("cannot log in to %s with %v: %v", host, login, err), login: login}
	}
	outgoing := tokenRequest(ctx, *realm, challenge, repository, login)
	if host == s.root.Host && s.mayCarryLogin(realm) {
		extra := s.header.Clone()
		extra.Del("Authorization")
		maps.Copy(outgoing.Header, extra)
	}
	client := http.Client{Transport: s.transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		return s.checkRedirect(next, earlier, login.Anonymous())
	}}
	response, err := client.Do(outgoing)
	if err != nil {
		return grant{}, noAnswer(err, false)
	}
	if response.StatusCode/100 != 2 {
		// A token server's words are not quoted: it was sent the password.
		failed := describeRefusal(response, login, nil)
		// OAuth refuses a refresh token with a 400.
		if response.StatusCode == http.StatusBadRequest && login.IdentityToken != "" {
			failed.kind, failed.text = image.ErrDenied, fmt.Sprintf("access was refused with %v: %s", login, failed.text)
		}
		failed.status = 0
		return grant{}, failed
	}
	defer response.Body.Close()
	var answer struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
		ExpiresIn   int32  `json:"expires_in"`
	}
	// A field of the wrong type leaves the others readable.
	_ = json.NewDecoder(io.LimitReader(response.Body, maxTokenAnswer)).Decode(&answer)
	token := cmp.Or(answer.AccessToken, answer.Token)
	if token == "" {
		return grant{}, &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("cannot log in: %s sent no token", realm.Host),
			temporary: true}
	}
	granted := grant{header: "Bearer " + token, login: login}
	if answer.ExpiresIn > 0 {
		granted.expires = time.Now().Add(time.Duration(answer.ExpiresIn) * time.Second)
	}
	return granted, nil
}

func tokenRequest(
	ctx context.Context, realm url.URL, challenge map[string]string, repository string, login keychain.Login,
) *http.Request {
	// Some challenges name a scope that is not the one needed.
	scopes := strings.Fields(challenge["scope"])
	if own := "repository:" + repository + ":pull"; !slices.Contains(scopes, own) {
		scopes = append(scopes, own)
	}
	values := url.Values{"scope": scopes}
	if service := challenge["service"]; service != "" {
		values.Set("service", service)
	}
	outgoing := &http.Request{Method: http.MethodGet, URL: &realm, Header: http.Header{"User-Agent": {userAgent}}}
	if login.IdentityToken != "" {
		values.Set("scope", strings.Join(scopes, " "))
		values.Set("grant_type", "refresh_token")
		values.Set("refresh_token", login.IdentityToken)
		values.Set("client_id", userAgent)
		form := values.Encode()
		outgoing.Method, outgoing.ContentLength = http.MethodPost, int64(len(form))
		outgoing.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(form)), nil }
		outgoing.Body = io.NopCloser(strings.NewReader(form))
		outgoing.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		return outgoing.WithContext(ctx)
	}
	if login.Password != "" {
		values.Set("account", login.Username)
		outgoing.SetBasicAuth(login.Username, login.Password)
	}
	query := realm.Query()
	for key, added := range values {
		query[key] = append(query[key], added...)
	}
	realm.RawQuery = query.Encode()
	return outgoing.WithContext(ctx)
}

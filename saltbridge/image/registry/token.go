package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker/auth"

	"saltbridge/saltbridge/image"
)

const maxTokenAnswer = 1 << 20

// logIn answers a challenge to the authorization that was refused.
func (s *server) logIn(ctx context.Context, challenges http.Header, refused string) *failure {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.authorization != refused {
		return nil
	}
	// Public images stay readable when the stored logins are not.
	login, unreadable := s.findLogin(ctx)
	authorization, failed := s.answer(ctx, auth.ParseAuthHeader(challenges), login)
	if failed != nil && unreadable != nil {
		failed.text += "; " + unreadable.Error()
	}
	if failed == nil {
		s.login, s.authorization, s.unreadable = login, authorization, unreadable
	}
	return failed
}

func (s *server) findLogin(ctx context.Context) (Login, error) {
	if s.isRegistry() {
		return s.settings.login(ctx, s.registry, s.auth)
	}
	// The registry's own login is not for its mirrors.
	return s.settings.login(ctx, s.root.Host, image.Auth{ByRegistry: s.auth.ByRegistry})
}

func (s *server) answer(ctx context.Context, challenges []auth.Challenge, login Login) (string, *failure) {
	if login.RegistryToken != "" {
		return "Bearer " + login.RegistryToken, nil
	}
	for _, challenge := range challenges {
		switch {
		case challenge.Scheme == auth.BearerAuth:
			token, failed := s.fetchToken(ctx, challenge.Parameters, login)
			return "Bearer " + token, failed
		case challenge.Scheme == auth.BasicAuth && login.Password != "":
			return "Basic " + login.Basic(), nil
		}
	}
	if login.Anonymous() {
		return "", &failure{kind: image.ErrDenied, text: fmt.Sprintf("access was refused: %s wants a login, and none is known for it", s.root.Host)}
	}
	return "", &failure{kind: image.ErrDenied, text: fmt.Sprintf("access was refused: %s offers no way to use %v", s.root.Host, login)}
}

func (s *server) fetchToken(ctx context.Context, challenge map[string]string, login Login) (string, *failure) {
	outgoing, err := s.tokenRequest(ctx, challenge, login)
	if err != nil {
		return "", &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("cannot log in to %s: %v", s.root.Host, err)}
	}
	outgoing.Header.Set("User-Agent", userAgent)
	response, err := s.client.Do(outgoing)
	if err != nil {
		return "", noAnswer(outgoing.URL.Host, err, false)
	}
	if response.StatusCode != http.StatusOK {
		return "", refusal(response, login)
	}
	defer response.Body.Close()
	var answer struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxTokenAnswer)).Decode(&answer)
	if token := cmp.Or(answer.Token, answer.AccessToken); err == nil && token != "" {
		return token, nil
	}
	return "", &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("cannot log in: %s sent no token", outgoing.URL.Host), passing: true}
}

func (s *server) tokenRequest(ctx context.Context, challenge map[string]string, login Login) (*http.Request, error) {
	realm, err := url.Parse(challenge["realm"])
	if err != nil || realm.Host == "" {
		return nil, fmt.Errorf("it names %.200q as its token server", challenge["realm"])
	}
	if err := s.settings.mayFollow(s.endpoint, realm); err != nil {
		return nil, err
	}
	values := realm.Query()
	values.Set("service", challenge["service"])
	values["scope"] = strings.Fields(cmp.Or(challenge["scope"], "repository:"+s.repository+":pull"))
	if login.IdentityToken != "" {
		values.Set("grant_type", "refresh_token")
		values.Set("refresh_token", login.IdentityToken)
		values.Set("client_id", userAgent)
		outgoing, err := http.NewRequestWithContext(ctx, http.MethodPost, realm.String(), strings.NewReader(values.Encode()))
		if err == nil {
			outgoing.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
		return outgoing, err
	}
	realm.RawQuery = values.Encode()
	outgoing, err := http.NewRequestWithContext(ctx, http.MethodGet, realm.String(), nil)
	if err == nil && login.Password != "" {
		outgoing.SetBasicAuth(login.Username, login.Password)
	}
	return outgoing, err
}

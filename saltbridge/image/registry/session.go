package registry

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker/auth"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// session is what one host was last given to let us in.
type session struct {
	grant atomic.Pointer[grant]
	// mu is held while logging in, so that parallel requests log in once.
	mu sync.Mutex
	// challenges are the host's last, since a 403 comes with none.
	challenges []auth.Challenge
}

// grant is an Authorization header, and the login that it was made from.
type grant struct {
	header string
	login  keychain.Login
	// expires is zero if it is not known.
	expires time.Time
}

func (s *server) session(address *url.URL) *session {
	found, _ := s.sessions.LoadOrStore(originOf(address), &session{})
	return found.(*session)
}

// originOf tells apart the servers that must not get each other's logins.
func originOf(address *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[address.Scheme]
	return address.Scheme + "://" + strings.TrimSuffix(strings.ToLower(address.Host), defaultPort)
}

// current is empty when there is no grant, or it has expired.
func (s *session) current() string {
	grant := s.grant.Load()
	if grant == nil || !grant.expires.IsZero() && time.Now().After(grant.expires) {
		return ""
	}
	return grant.header
}

func (s *session) currentLogin() keychain.Login {
	if grant := s.grant.Load(); grant != nil {
		return grant.login
	}
	return keychain.Login{}
}

func (s *session) authorize(request *http.Request) {
	if header := s.current(); header != "" {
		request.Header.Set("Authorization", header)
	}
}

// negotiation is one request's search for a login that one host accepts.
type negotiation struct {
	server  *server
	session *session
	address *url.URL
	name    keychain.Repository
	// cleartext says that the way to the host is not one that a login may take.
	cleartext bool

	next func() (keychain.Login, error, bool)
	stop func()
	// tried are the logins used so far, and offered the header made of the last.
	tried   keychain.Set
	offered string
	// refusals has what each login was answered, and unreadable why some are missing.
	refusals   []*failure
	unreadable error
}

var repositoryInPath = regexp.MustCompile(`/v2/(.+)/(?:manifests|blobs)/[^/]+$`)

func (s *server) negotiate(ctx context.Context, session *session, address *url.URL) *negotiation {
	n := &negotiation{server: s, session: session, address: address, name: keychain.Repository{Host: keychain.HostOf(address.Host)}}
	n.cleartext = !s.mayCarryLogin(address)
	auth := s.query.Auth
	if s.isRegistry(address.Host) {
		n.name.Path = s.query.Reference.Repository
	} else {
		// The registry's own login is for neither its mirrors nor where it redirects to.
		auth.Given = nil
		n.name.Path = n.repositoryAtHost()
	}
	n.next, n.stop = iter.Pull2(s.settings.Logins(ctx, n.name, auth))
	return n
}

// repositoryAtHost is the name that the host knows, which a redirect or a
// mirror's path may have changed.
func (n *negotiation) repositoryAtHost() string {
	if match := repositoryInPath.FindStringSubmatch(n.address.Path); match != nil {
		return match[1]
	}
	return n.server.repository
}

// answer prepares the session for the request to be sent again after a 401 or
// 403, or says why that is of no use.
func (n *negotiation) answer(ctx context.Context, response *http.Response, refusal *failure) *failure {
	session := n.session
	session.mu.Lock()
	defer session.mu.Unlock()
	sent := response.Request.Header.Get("Authorization")
	if current := session.current(); current != "" && current != sent {
		return nil // Another request has logged in meanwhile.
	}
	if challenges := auth.ParseAuthHeader(response.Header); len(challenges) > 0 {
		session.challenges = challenges
	}
	if n.offered != "" {
		n.refusals = append(n.refusals, refusal)
	}
	for login, more := n.nextLogin(); more; login, more = n.nextLogin() {
		if session.challenges == nil && !login.Anonymous() {
			session.challenges = n.askForChallenges(ctx)
		}
		if session.challenges == nil || ctx.Err() != nil {
			break
		}
		granted, failed := n.grantFor(ctx, login)
		switch {
		case failed != nil && !errors.Is(failed, image.ErrDenied):
			return failed
		case failed != nil:
			n.refusals = append(n.refusals, failed)
		case granted.header == sent && !strings.HasPrefix(sent, "Bearer "):
			n.refusals = append(n.refusals, refusal)
		default:
			session.grant.Store(&granted)
			n.offered = granted.header
			return nil
		}
	}
	return n.giveUp(refusal)
}

// nextLogin starts with the session's, whose token may only have expired.
func (n *negotiation) nextLogin() (keychain.Login, bool) {
	if grant := n.session.grant.Load(); grant != nil && len(n.tried) == 0 {
		n.tried.Add(grant.login)
		return grant.login, true
	}
	for {
		login, err, more := n.next()
		switch {
		case !more:
			return keychain.Login{}, false
		case err != nil:
			n.unreadable = keychain.JoinErrors(n.unreadable, err)
		case n.tried.Add(login):
			return login, true
		}
	}
}

// askForChallenges asks the API's root, as Docker does, how to log in to a
// server that refuses strangers without saying so.
func (n *negotiation) askForChallenges(ctx context.Context) []auth.Challenge {
	if n.address.Host != n.server.root.Host {
		return nil
	}
	// The session's lock is held, and sending takes none.
	response, failed := n.server.send(ctx, request{method: http.MethodGet}, "")
	if failed != nil {
		return nil
	}
	defer response.Body.Close()
	if challenges := auth.ParseAuthHeader(response.Header); len(challenges) > 0 &&
		originOf(response.Request.URL) == originOf(n.address) {
		return challenges
	}
	return nil
}

func (n *negotiation) grantFor(ctx context.Context, login keychain.Login) (grant, *failure) {
	denied := func(format string, args ...any) (grant, *failure) {
		return grant{}, &failure{kind: image.ErrDenied, text: "access was refused: " + fmt.Sprintf(format, args...), login: login}
	}
	host := n.address.Host
	switch {
	case n.cleartext && !login.Anonymous():
		return denied("%v is not sent to %s over plain HTTP; set plain_http for that host to allow it", login, host)
	case login.RegistryToken != "":
		return grant{header: "Bearer " + login.RegistryToken, login: login}, nil
	}
	for _, challenge := range n.session.challenges {
		switch {
		case challenge.Scheme == auth.BearerAuth:
			return n.server.fetchToken(ctx, host, challenge.Parameters, n.repositoryAtHost(), login)
		case challenge.Scheme == auth.BasicAuth && login.Password != "":
			return grant{header: "Basic " + login.Basic(), login: login}, nil
		}
	}
	if login.Anonymous() {
		return denied("%s wants a login, and none is known for it; give auth, or add one to the pillar docker-registries", host)
	}
	return denied("%s offers no way to use %v", host, login)
}

// giveUp tells what each login was answered. That an anonymous try failed as
// well is no news.
func (n *negotiation) giveUp(last *failure) *failure {
	var texts []string
	for _, refusal := range n.refusals {
		if !refusal.login.Anonymous() {
			texts = append(texts, refusal.text)
		}
	}
	if len(texts) == 0 {
		texts = []string{append(n.refusals, last)[0].text}
	}
	if n.unreadable != nil {
		texts = append(texts, n.unreadable.Error())
	}
	return &failure{kind: image.ErrDenied, text: strings.Join(texts, "; "), status: last.status}
}

// warnOfRefusals keeps a stale login from going unnoticed.
func (n *negotiation) warnOfRefusals() {
	for _, refusal := range n.refusals {
		if !refusal.login.Anonymous() {
			warn(n.server.query, fmt.Sprintf("%s; it worked with %v", refusal.text, n.session.currentLogin()))
		}
	}
}

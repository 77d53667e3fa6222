package kubeconfig

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// pluginTransport sends requests with the credentials that a plugin gives. It
// serves one client, so that one call's plugin cannot hold up another call.
type pluginTransport struct {
	plugin plugin
	// anonymous is all the settings but the login.
	anonymous *rest.Config

	// turn is a lock on current, which a request can stop waiting for.
	turn    chan struct{}
	current *login
}

// login is a transport with one answer of the plugin.
type login struct {
	http.RoundTripper
	config *rest.Config
	// expiry is zero if the plugin gave none.
	expiry time.Time
}

func newPluginTransport(config *rest.Config) (*pluginTransport, error) {
	plugin, err := newPlugin(config)
	if err != nil {
		return nil, err
	}
	anonymous := rest.CopyConfig(config)
	anonymous.ExecProvider = nil
	return &pluginTransport{plugin: plugin, anonymous: anonymous, turn: make(chan struct{}, 1)}, nil
}

// LogIn runs the credential plugin of prepared settings, if that is due, and
// returns settings that hold the credentials themselves.
func LogIn(ctx context.Context, prepared *rest.Config) (*rest.Config, error) {
	transport, hasPlugin := prepared.Transport.(*pluginTransport)
	if !hasPlugin {
		return prepared, nil
	}
	current, _, err := transport.logIn(ctx, nil)
	if err != nil {
		return nil, err
	}
	return current.config, nil
}

func (t *pluginTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var refused *login
	for {
		login, isNew, err := t.logIn(request.Context(), refused)
		if err != nil {
			if request.Body != nil {
				_ = request.Body.Close()
			}
			return nil, err
		}
		response, err := login.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusUnauthorized || isNew || refused != nil {
			return response, err
		}
		// The credentials have run out during a long wait.
		again, ok := rewound(request)
		if !ok {
			return response, nil
		}
		_ = response.Body.Close()
		request, refused = again, login
	}
}

func rewound(request *http.Request) (*http.Request, bool) {
	if request.Body == nil {
		return request, true
	}
	if request.GetBody == nil {
		return nil, false
	}
	again := request.Clone(request.Context())
	var err error
	again.Body, err = request.GetBody()
	return again, err == nil
}

// logIn returns the current login, unless that has expired or is the refused one.
func (t *pluginTransport) logIn(ctx context.Context, refused *login) (current *login, isNew bool, err error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	if known := t.current; known != nil && known != refused && (known.expiry.IsZero() || time.Now().Before(known.expiry)) {
		return known, false, nil
	}
	t.current = nil
	answer, err := t.plugin.run(ctx)
	if err != nil {
		return nil, false, err
	}
	config := rest.CopyConfig(t.anonymous)
	config.BearerToken = answer.Token
	config.CertData, config.KeyData = []byte(answer.ClientCertificateData), []byte(answer.ClientKeyData)
	for _, step := range []func(*rest.Config) error{prepareToken, prepareTLS} {
		if err := step(config); err != nil {
			return nil, false, fmt.Errorf("%w gave credentials that cannot be used: %w", ErrPlugin, err)
		}
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, false, fmt.Errorf("%w gave credentials that cannot be used", ErrPlugin)
	}
	t.current = &login{RoundTripper: transport, config: config}
	if answer.ExpirationTimestamp != nil {
		t.current.expiry = answer.ExpirationTimestamp.Time
	}
	return t.current, true, nil
}

package kubeconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"golang.org/x/net/http/httpguts"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"saltbridge/saltbridge/scalar"
)

// Whatever client-go logs it also returns as an error, and its log may quote a secret.
var silenceClientGo = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// Prepare returns the settings from which to build a client. Their Host may be
// shown, the client's errors hold no secret, and a credential plugin ends with
// the request that started it.
func Prepare(written *rest.Config) (*rest.Config, error) {
	silenceClientGo()
	config := rest.CopyConfig(written)
	for _, step := range []func(*rest.Config) error{prepareServer, prepareToken, prepareTLS} {
		if err := step(config); err != nil {
			return nil, err
		}
	}
	if config.AuthProvider != nil {
		return nil, errors.New("the user has an auth-provider, which is not supported; use exec, a token or a client certificate")
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return errorPageFilter{next} })

	// As in kubectl, any other login comes before a plugin.
	hasLogin := config.BearerToken+config.BearerTokenFile+config.Username != "" || len(config.CertData) > 0
	if config.ExecProvider != nil && !hasLogin {
		transport, err := newPluginTransport(config)
		if err != nil {
			return nil, err
		}
		return &rest.Config{Host: config.Host, Transport: transport}, nil
	}
	config.ExecProvider = nil
	if _, err := rest.TransportFor(config); err != nil {
		return nil, errors.New("its logins contradict each other; keep one of a token, a password and a plugin")
	}
	return config, nil
}

// prepareServer moves a login out of the server's URL.
func prepareServer(config *rest.Config) error {
	text := config.Host
	if !strings.Contains(text, "://") {
		scheme := "http://"
		if config.Insecure || config.CAFile+config.CertFile != "" || len(config.CAData)+len(config.CertData) > 0 {
			scheme = "https://"
		}
		text = scheme + text
	}
	server, ok := parseURL(text, "http", "https")
	if !ok || text != config.Host && strings.Trim(server.Path, "/") != "" {
		return errors.New("the server is not a URL such as https://HOST:6443")
	}
	if server.User != nil {
		config.Username = server.User.Username()
		config.Password, _ = server.User.Password()
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	config.Host = (&url.URL{Scheme: server.Scheme, Host: server.Host, Path: server.Path, RawPath: server.RawPath}).String()
	return nil
}

func prepareToken(config *rest.Config) error {
	token := scalar.Trim(config.BearerToken)
	switch {
	case token == "" && config.BearerTokenFile != "":
		return errors.New("the file that tokenFile names is empty")
	case !httpguts.ValidHeaderFieldValue(token):
		return errors.New("the token has a line break or a control character in it")
	}
	// client-go reads the file again now and then, and would keep a byte-order mark.
	if token != strings.TrimSpace(config.BearerToken) {
		config.BearerTokenFile = ""
	}
	config.BearerToken = token
	return nil
}

// prepareTLS replaces the names of files by their content. client-go shares
// connections by what it is given, so with names a call would go on using a
// certificate for minutes after its file was replaced.
func prepareTLS(config *rest.Config) error {
	authority, authorityErr := readSource("certificate-authority", config.CAFile, config.CAData)
	certificate, certificateErr := readSource("client-certificate", config.CertFile, config.CertData)
	key, keyErr := readSource("client-key", config.KeyFile, config.KeyData)
	if err := errors.Join(authorityErr, certificateErr, keyErr); err != nil {
		return err
	}
	hasAuthority := config.CAFile != "" || len(authority) > 0
	hasCertificate := config.CertFile != "" || len(certificate) > 0
	config.CAFile, config.CAData = "", []byte(scalar.Text(authority))
	config.CertFile, config.CertData = "", []byte(scalar.Text(certificate))
	config.KeyFile, config.KeyData = "", []byte(scalar.Text(key))

	if hasAuthority && config.Insecure {
		return errors.New("the cluster has both a certificate authority and insecure-skip-tls-verify; remove one")
	}
	if hasAuthority && !x509.NewCertPool().AppendCertsFromPEM(config.CAData) {
		return errors.New("the certificate authority is not a PEM certificate")
	}
	if _, err := tls.X509KeyPair(config.CertData, config.KeyData); hasCertificate && err != nil {
		return errors.New("the client certificate and key are not a matching pair in PEM")
	}
	return nil
}

// errorPageFilter drops the error pages of whatever stands before the API
// server. client-go would quote them, and they may repeat the request's login.
type errorPageFilter struct{ next http.RoundTripper }

func (f errorPageFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	if kind := response.Header.Get("Content-Type"); kind == "" || strings.HasPrefix(strings.ToLower(kind), "text/") {
		_ = response.Body.Close()
		response.Body, response.ContentLength = io.NopCloser(strings.NewReader(http.StatusText(response.StatusCode))), -1
	}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport below, to cancel requests.
func (f errorPageFilter) WrappedRoundTripper() http.RoundTripper { return f.next }

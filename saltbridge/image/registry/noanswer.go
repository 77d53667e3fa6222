package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/scalar"
)

// proxyRefusal is a proxy's answer to CONNECT, without its words.
type proxyRefusal struct {
	host   string
	status int
}

func (p *proxyRefusal) Error() string {
	return fmt.Sprintf("the proxy %s answered %d %s", p.host, p.status, http.StatusText(p.status))
}

// noAnswer describes a request that got no response. A server that cannot be
// dialled is worth waiting for only if it has answered before.
func noAnswer(err error, answeredBefore bool) *failure {
	f := &failure{kind: image.ErrUnavailable, text: fmt.Sprintf("cannot reach %s: %s", failedHost(err), safeCause(err)),
		temporary: true}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	proxy, _ := errors.AsType[*proxyRefusal](err)
	switch {
	case untrusted:
		f.temporary, f.text = false, f.text+"; give its CA as ca_file, or put it in certs.d"
	case speaksNoTLS(err):
		f.temporary, f.text = false, f.text+"; set plain_http for that host to allow it"
	case errors.Is(err, errForbiddenTarget), errors.Is(err, scalar.ErrBadProxy), network != nil && network.Op == "remote error":
		f.temporary = false
	case proxy != nil:
		f.temporary = proxy.status >= http.StatusInternalServerError || proxy.status == http.StatusTooManyRequests
	case cannotConnect(err):
		f.temporary = answeredBefore
	}
	return f
}

// failedHost may be a redirect's target. The rest of its address may hold a signature.
func failedHost(err error) string {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		if address, err := url.Parse(wrapped.URL); err == nil && address.Host != "" {
			return address.Host
		}
	}
	return "the server"
}

// safeCause tells only errors that are known to hold no secret. Others of
// net/http quote what the server sent, such as a redirect's signed address.
func safeCause(err error) string {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted.Error()
	}
	if proxy, ok := errors.AsType[*proxyRefusal](err); ok {
		return proxy.Error()
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Error()
	}
	timeout, _ := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, errForbiddenTarget), errors.Is(err, errStalled):
		return err.Error()
	case errors.Is(err, scalar.ErrBadProxy):
		return "HTTPS_PROXY or HTTP_PROXY is malformed: " + scalar.ErrBadProxy.Error()
	case speaksNoTLS(err):
		return "it does not speak TLS"
	case timeout != nil && timeout.Timeout():
		return "it did not answer in time"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "it closed the connection"
	}
	return "the exchange was cut off, or was not valid TLS or HTTP"
}

// speaksNoTLS also holds for a server that refuses a TLS greeting with a bare
// error page, which net/http does not take for HTTP.
func speaksNoTLS(err error) bool {
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok && record.Conn != nil || errors.Is(err, http.ErrSchemeMismatch)
}

func cannotConnect(err error) bool {
	network, _ := errors.AsType[*net.OpError](err)
	_, refusedByProxy := errors.AsType[*proxyRefusal](err)
	return refusedByProxy || network != nil && (network.Op == "dial" || network.Op == "proxyconnect")
}

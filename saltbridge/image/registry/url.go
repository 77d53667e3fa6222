package registry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
	"saltbridge/saltbridge/image/ranges"
)

// Download calls read with the content at an HTTP or HTTPS address, and with its
// size, which is -1 if the server does not tell. It gets what a layer gets:
// retries, resuming, ranges, the proxy and the host's certificates. A login in
// the address is sent to that host alone, and errors name only hosts.
//
// read checks the content. If it returns image.ErrCorrupt for content that was
// joined from several answers, it is called again with a fresh download.
func (s *Settings) Download(
	ctx context.Context, address *url.URL, progress func(image.Progress), read func(content io.Reader, size int64) error,
) error {
	if progress == nil {
		progress = func(image.Progress) {}
	}
	e := endpoint{root: url.URL{Scheme: address.Scheme, Host: address.Host}, capabilities: canPull}
	if err := s.addTLS(&e, s.CertDirs); err != nil {
		return err
	}
	transport, err := s.transport(e, true)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	host := &server{endpoint: e, settings: s, transport: transport}
	r := &Repository{settings: s, query: image.Query{Progress: progress}, servers: []*server{host}}
	for {
		err := r.readAddress(ctx, address, read)
		if !errors.Is(err, image.ErrCorrupt) || !r.damage.blameJoins(fileAtAddress) {
			return err
		}
	}
}

// fileAtAddress stands where a blob has its digest. The address may hold a secret.
const fileAtAddress = "the file"

func (r *Repository) readAddress(ctx context.Context, address *url.URL, read func(io.Reader, int64) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	file := &download{repository: r, name: fileAtAddress, size: -1}
	file.get = func(ctx context.Context, s *server, header http.Header) (*http.Response, *failure) {
		return s.getAddress(ctx, *address, header)
	}
	if err := file.connectToAny(ctx, func(*server) *failure { return nil }); err != nil {
		return err
	}
	content := ranges.NewReader(ctx, file, file.size)
	defer content.Close()
	// The stream's first request is older than the reader, so Close alone would not interrupt it.
	defer cancel()
	return read(content, file.size)
}

// getAddress makes one attempt. Any response is a 2xx.
func (s *server) getAddress(ctx context.Context, address url.URL, header http.Header) (*http.Response, *failure) {
	var login keychain.Login
	if user := address.User; user != nil {
		password, _ := user.Password()
		login = keychain.Login{Credentials: image.Credentials{Username: user.Username(), Password: password}, Origin: "the address"}
		s.session(&address).grant.Store(&grant{header: "Basic " + login.Basic()})
		address.User = nil
	}
	response, err := s.exchange(ctx, request{method: http.MethodGet, header: header}, address)
	if err != nil {
		return nil, noAnswer(err, s.answered.Load())
	}
	s.answered.Store(true)
	if response.StatusCode/100 != 2 {
		return nil, describeRefusal(response, login, nil)
	}
	return response, nil
}

package pki

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync"
	"time"
)

// handshakeTime is how long a port has to show its certificate.
const handshakeTime = 5 * time.Second

// Port is where a process serves TLS.
type Port struct {
	// Address is HOST:PORT.
	Address string
	// ServerName picks one of several certificates; empty sends the host.
	ServerName string
	// File, if set, holds the certificate that it must serve.
	File string
}

// AddPorts surveys what the ports really serve. Call it after AddPath: a port
// without a file is compared with the certificates found there.
func (s *Survey) AddPorts(ctx context.Context, ports []Port) {
	chains, errs := make([][]*x509.Certificate, len(ports)), make([]error, len(ports))
	var asking sync.WaitGroup
	for i, port := range ports {
		asking.Go(func() { chains[i], errs[i] = port.served(ctx) })
	}
	asking.Wait()
	stored := s.Certificates
	for i, port := range ports {
		where := port.Address
		if port.ServerName != "" {
			where += " as " + port.ServerName
		}
		if errs[i] != nil {
			s.fault(where, Unreachable, "shows no certificate: %v", errs[i])
			continue
		}
		s.add(where, chains[i])
		if port.File != "" {
			s.compareWithFile(where, chains[i][0], port.File)
		} else if successor := successorOf(chains[i][0], stored); successor != nil {
			s.stale(where, chains[i][0], successor.Where)
		}
	}
}

func (s *Survey) compareWithFile(where string, served *x509.Certificate, path string) {
	var chain []*x509.Certificate
	content, err := readFile(path)
	if err == nil {
		chain, err = parseFile(content)
	}
	if err != nil {
		s.fault(path, Unreadable, "%v", err)
	} else if !served.Equal(chain[0]) {
		s.stale(where, served, path)
	}
}

func (s *Survey) stale(where string, served *x509.Certificate, file string) {
	s.fault(where, Stale, "does not serve %s, but a certificate that expires at %s; restart the process", file, stamp(served.NotAfter))
}

// successorOf finds the stored certificate that has replaced a served one: it
// has the same subject and issuer, and no file holds the served one any more.
func successorOf(served *x509.Certificate, stored []Certificate) (successor *Certificate) {
	for i, candidate := range stored {
		if candidate.parsed.Equal(served) {
			return nil
		}
		if bytes.Equal(candidate.parsed.RawSubject, served.RawSubject) && bytes.Equal(candidate.parsed.RawIssuer, served.RawIssuer) {
			successor = &stored[i]
		}
	}
	return successor
}

// served needs no client certificate, since a server shows its own first.
func (p Port) served(ctx context.Context) (chain []*x509.Certificate, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{
		ServerName: p.ServerName,
		// Nothing is sent, and an expired certificate is what is looked for.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			chain = state.PeerCertificates
			return nil
		},
	}}
	connection, err := dialer.DialContext(ctx, "tcp", p.Address)
	if err == nil {
		_ = connection.Close()
	}
	switch {
	case len(chain) > 0:
		return chain, nil
	case ctx.Err() != nil:
		return nil, errors.New("it did not answer in time")
	}
	return nil, err
}

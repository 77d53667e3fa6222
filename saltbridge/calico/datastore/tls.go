package datastore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// etcdTLS is nil for endpoints that speak plain HTTP.
func (c *Config) etcdTLS() (*tls.Config, error) {
	if !strings.HasPrefix(c.Endpoints[0], "https:") {
		return nil, nil
	}
	pem := map[string][]byte{}
	for _, key := range []string{"etcdCACert", "etcdCert", "etcdKey"} {
		pem[key] = []byte(c.settings[key])
		if path := c.settings[key+"File"]; path != "" {
			var err error
			if pem[key], err = os.ReadFile(path); err != nil {
				return nil, fmt.Errorf("cannot read %sFile: %w", key, err)
			}
			if len(pem[key]) == 0 {
				return nil, fmt.Errorf("cannot use %sFile: %s is empty", key, path)
			}
		}
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(pem["etcdCACert"]) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem["etcdCACert"]) {
			return nil, errors.New("cannot use etcd's CA certificate: it is not PEM")
		}
	}
	if len(pem["etcdCert"])+len(pem["etcdKey"]) > 0 {
		pair, err := tls.X509KeyPair(pem["etcdCert"], pem["etcdKey"])
		if err != nil {
			return nil, fmt.Errorf("cannot use the client certificate and key for etcd: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

package pki

import (
	"fmt"
	"path/filepath"
	"regexp"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"saltbridge/saltbridge/scalar"
)

var kubeconfigMark = regexp.MustCompile(`(?m)^clusters:|"clusters"\s*:`)

// addKubeconfig surveys every cluster's CA and every user's certificate, in whichever context.
func (s *Survey) addKubeconfig(path, text string) {
	var config clientcmd.Config
	// The parser's error may quote a token.
	if yaml.Unmarshal([]byte(text), &config) != nil {
		s.fault(path, Unreadable, "looks like a kubeconfig, but cannot be read as one")
		return
	}
	folder := filepath.Dir(path)
	for _, entry := range config.Clusters {
		where := fmt.Sprintf("%s (the CA of the cluster %s)", path, entry.Name)
		s.addPair(where, material{folder, entry.Cluster.CertificateAuthority, entry.Cluster.CertificateAuthorityData}, material{})
	}
	for _, entry := range config.AuthInfos {
		user := entry.AuthInfo
		s.addPair(fmt.Sprintf("%s (the user %s)", path, entry.Name),
			material{folder, user.ClientCertificate, user.ClientCertificateData}, material{folder, user.ClientKey, user.ClientKeyData})
	}
}

// material is PEM that a kubeconfig holds itself, or names the file of.
type material struct {
	folder, file string
	data         []byte
}

func (m material) isGiven() bool { return m.file != "" || len(m.data) > 0 }

func (m material) text() (string, error) {
	if len(m.data) > 0 {
		return scalar.Text(m.data), nil
	}
	path := m.file
	if !filepath.IsAbs(path) {
		path = filepath.Join(m.folder, path)
	}
	content, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("names %s, which %w", path, err)
	}
	return scalar.Text(content), nil
}

func (s *Survey) addPair(where string, certificate, key material) {
	if !certificate.isGiven() {
		return
	}
	text, err := certificate.text()
	if err != nil {
		s.fault(where, Unreadable, "%v", err)
		return
	}
	chain, err := parsePEM(text)
	if err != nil {
		s.fault(where, Unreadable, "%v", err)
		return
	}
	if s.add(where, chain); !key.isGiven() {
		return
	}
	if text, err = key.text(); err != nil {
		s.fault(where, Unreadable, "%v", err)
		return
	}
	s.matchKey(where, chain, "its key", text)
}

package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd/api"
)

func checkCluster(cluster *api.Cluster) error {
	if cluster == nil || cluster.Server == "" {
		return errors.New("the context names no server; give it a cluster that has one")
	}
	if _, ok := parseURL(cluster.ProxyURL, "http", "https", "socks5"); !ok && cluster.ProxyURL != "" {
		return errors.New("the cluster's proxy-url is not a URL such as http://USER:PASSWORD@HOST:PORT, with http, https or socks5; " +
			"in a password, write punctuation in the form %2F")
	}
	return checkSource("certificate-authority", cluster.CertificateAuthority, cluster.CertificateAuthorityData)
}

// checkUser allows nil, which is an anonymous user.
func checkUser(user *api.AuthInfo) error {
	if user == nil {
		return nil
	}
	hasCertificate := user.ClientCertificate != "" || len(user.ClientCertificateData) > 0
	switch {
	case user.Token != "" && user.Username+user.Password != "":
		return errors.New("the user has both a token and a username or password; remove one")
	case hasCertificate && user.ClientKey == "" && len(user.ClientKeyData) == 0:
		return errors.New("the user has a client certificate, and neither client-key nor client-key-data")
	case user.Exec != nil && user.Exec.Command == "":
		return errors.New("the user's exec has no command")
	case user.Exec != nil && user.Exec.APIVersion == "":
		return errPluginVersion
	case user.Exec != nil && user.Exec.InteractiveMode == "":
		return errors.New("the user's exec has no interactiveMode; set it to Never")
	}
	var faults []error
	if hasCertificate {
		faults = append(faults,
			checkSource("client-certificate", user.ClientCertificate, user.ClientCertificateData),
			checkSource("client-key", user.ClientKey, user.ClientKeyData))
	}
	if user.Token == "" {
		faults = append(faults, checkSource("tokenFile", user.TokenFile, nil))
	}
	return errors.Join(faults...)
}

// checkSource checks a value that is given in a file or as data.
func checkSource(key, path string, data []byte) error {
	if path != "" && len(data) > 0 {
		return fmt.Errorf("it has both %s and %s-data; remove one", key, key)
	}
	_, err := readSource(key, path, data)
	return err
}

func readSource(key, path string, data []byte) ([]byte, error) {
	if path == "" || len(data) > 0 {
		return data, nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		// People paste the key itself where its file's name belongs.
		return nil, fmt.Errorf("cannot read the file that %s names: %w", key, withoutPath(err))
	}
	return content, nil
}

func withoutPath(err error) error {
	var failure *fs.PathError
	if errors.As(err, &failure) {
		return failure.Err
	}
	return err
}

// parseURL refuses a URL in which a part of a password could have been read as
// the host or the path, where errors would show it.
func parseURL(text string, schemes ...string) (*url.URL, bool) {
	parsed, err := url.Parse(text)
	if err != nil || !slices.Contains(schemes, parsed.Scheme) || parsed.Hostname() == "" {
		return nil, false
	}
	address, _, _ := strings.Cut(parsed.Hostname(), "%")
	strayColon := strings.Contains(address, ":") && net.ParseIP(address) == nil
	return parsed, !strayColon && !strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@")
}

package pki

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"saltbridge/saltbridge/scalar"
)

// maxFileSize is several times that of a system's whole bundle of CAs.
const maxFileSize = 4 << 20

// ErrNone says that a path holds no certificate, so that nothing was checked.
var ErrNone = errors.New("there is no certificate")

// AddPath surveys a file, a kubeconfig, or all of those below a folder.
func (s *Survey) AddPath(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	before := len(s.Certificates) + len(s.Faults)
	if info.IsDir() {
		err = s.addFolder(ctx, path)
	} else {
		s.addFile(path, true)
	}
	if err == nil && len(s.Certificates)+len(s.Faults) == before {
		return fmt.Errorf("%w in %s; check the path and exclude", ErrNone, path)
	}
	return err
}

func (s *Survey) addFolder(ctx context.Context, folder string) error {
	return fs.WalkDir(os.DirFS(folder), ".", func(below string, entry fs.DirEntry, err error) error {
		path := filepath.Join(folder, below)
		switch {
		case below != "." && s.excludes(below):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case err != nil:
			s.fault(path, Unreadable, "cannot be read: %v", errors.Unwrap(err))
		case !entry.IsDir() && !isRotatedOut(path):
			s.addFile(path, hasCertificateName(path))
		}
		return ctx.Err()
	})
}

func (s *Survey) excludes(below string) bool {
	return slices.ContainsFunc(s.Exclude, func(pattern string) bool {
		return doublestar.MatchUnvalidated(pattern, below) || doublestar.MatchUnvalidated(pattern, filepath.Base(below))
	})
}

var rotatedName = regexp.MustCompile(`^(.*/kubelet-(?:client|server))-\d{4}(?:-\d\d){5}\.pem$`)

// isRotatedOut knows the dated files that a kubelet leaves beside the link to its present one.
func isRotatedOut(path string) bool {
	match := rotatedName.FindStringSubmatch(path)
	if match == nil {
		return false
	}
	_, err := os.Stat(match[1] + "-current.pem")
	return err == nil
}

func hasCertificateName(path string) bool {
	return slices.Contains([]string{".crt", ".cer", ".cert"}, filepath.Ext(path))
}

// addFile passes over a file that holds no certificate, unless one is expected there.
func (s *Survey) addFile(path string, expected bool) {
	content, err := readFile(path)
	if err != nil {
		if expected || errors.Is(err, fs.ErrPermission) || filepath.Ext(path) == ".pem" {
			s.fault(path, Unreadable, "%v", err)
		}
		return
	}
	text := scalar.Text(content)
	if kubeconfigMark.MatchString(text) && !strings.Contains(text, certificateStart) {
		s.addKubeconfig(path, text)
		return
	}
	chain, err := parseFile(content)
	if err != nil {
		if expected || !errors.Is(err, errNoCertificate) {
			s.fault(path, Unreadable, "%v", err)
		}
		return
	}
	s.add(path, chain)
	if strings.Contains(text, "PRIVATE KEY-----") {
		s.matchKey(path, chain, "the key in it", text)
	} else if keyPath := keyBeside(path); keyPath != "" {
		s.matchKeyFile(path, chain, keyPath)
	}
}

func parseFile(content []byte) ([]*x509.Certificate, error) {
	if chain, err := x509.ParseCertificates(content); err == nil && len(chain) > 0 {
		return chain, nil
	}
	return parsePEM(scalar.Text(content))
}

func (s *Survey) matchKeyFile(where string, chain []*x509.Certificate, keyPath string) {
	key, err := readFile(keyPath)
	if err != nil {
		s.fault(where, Unreadable, "has no usable key: %s %v", keyPath, err)
		return
	}
	s.matchKey(where, chain, "the key "+keyPath, scalar.Text(key))
}

// keyBeside knows the names that kubeadm, cfssl, certbot and Docker give to a certificate's key.
func keyBeside(path string) string {
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	candidates := []string{stem + ".key", stem + "-key.pem"}
	if name := filepath.Base(path); name == "cert.pem" || name == "fullchain.pem" {
		candidates = append(candidates, filepath.Join(filepath.Dir(path), "privkey.pem"), filepath.Join(filepath.Dir(path), "key.pem"))
	}
	for _, candidate := range candidates {
		if _, err := os.Lstat(candidate); err == nil {
			return candidate
		}
	}
	return ""
}

// readFile words its errors to follow the path.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileSize) {
		return nil, fmt.Errorf("is not a regular file of at most %d MiB", maxFileSize>>20)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", errors.Unwrap(err))
	}
	return content, nil
}

// Package pki finds certificates in files, in kubeconfigs and on ports, and
// says which cannot be relied on. It never returns any part of a key.
package pki

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Certificate is one certificate, and where it was found.
type Certificate struct {
	// Where is a path or an address, with the place inside if there are several.
	Where    string    `json:"where"`
	Subject  string    `json:"subject"`
	Issuer   string    `json:"issuer"`
	IsCA     bool      `json:"is_ca"`
	NotAfter time.Time `json:"not_after"`
	DaysLeft int       `json:"days_left"`
	SHA256   string    `json:"sha256"`

	parsed *x509.Certificate
}

// FaultKind says what is wrong.
type FaultKind string

// The kinds of fault.
const (
	Expiring    FaultKind = "expiring"
	NotYetValid FaultKind = "not_yet_valid"
	KeyMismatch FaultKind = "key_mismatch"
	Unreadable  FaultKind = "unreadable"
	Unreachable FaultKind = "unreachable"
	// Stale is a port that serves another certificate than its file holds.
	Stale FaultKind = "stale"
)

// Fault is one reason not to rely on a certificate.
type Fault struct {
	Where  string    `json:"where"`
	Kind   FaultKind `json:"kind"`
	Detail string    `json:"detail"`
}

func (f Fault) String() string { return f.Where + " " + f.Detail }

// Survey gathers certificates and their faults.
type Survey struct {
	Now time.Time
	// MinDays is how long each certificate must still be valid.
	MinDays int
	// Exclude holds globs for the names, or the paths below a folder, to pass over.
	Exclude []string

	Certificates []Certificate
	Faults       []Fault
}

const day = 24 * time.Hour

func (s *Survey) fault(where string, kind FaultKind, format string, args ...any) {
	s.Faults = append(s.Faults, Fault{Where: where, Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

// add judges each certificate of a chain or a bundle by its dates.
func (s *Survey) add(where string, chain []*x509.Certificate) {
	for i, parsed := range chain {
		place := where
		if len(chain) > 1 {
			place = fmt.Sprintf("%s (certificate %d)", where, i+1)
		}
		sum := sha256.Sum256(parsed.Raw)
		found := Certificate{
			Where: place, Subject: parsed.Subject.String(), Issuer: parsed.Issuer.String(), IsCA: parsed.IsCA,
			NotAfter: parsed.NotAfter.UTC(), SHA256: hex.EncodeToString(sum[:]), parsed: parsed,
			DaysLeft: int(math.Floor(parsed.NotAfter.Sub(s.Now).Hours() / day.Hours())),
		}
		s.Certificates = append(s.Certificates, found)
		switch {
		case found.DaysLeft < 0:
			s.fault(place, Expiring, "expired at %s", stamp(parsed.NotAfter))
		case s.Now.Before(parsed.NotBefore):
			s.fault(place, NotYetValid, "is not valid until %s; check this host's clock", stamp(parsed.NotBefore))
		case found.DaysLeft < s.MinDays:
			s.fault(place, Expiring, "expires in %d days, at %s", found.DaysLeft, stamp(parsed.NotAfter))
		}
	}
}

func stamp(moment time.Time) string { return moment.UTC().Format(time.RFC3339) }

const certificateStart = "-----BEGIN CERTIFICATE-----"

var errNoCertificate = errors.New("holds no certificate")

// parsePEM fails for any certificate that is cut short, which the decoder alone would pass over.
func parsePEM(text string) ([]*x509.Certificate, error) {
	var chain []*x509.Certificate
	for _, rest := range strings.Split(text, certificateStart)[1:] {
		block, _ := pem.Decode([]byte(certificateStart + rest))
		if block == nil || block.Type != "CERTIFICATE" {
			return nil, errors.New("holds a certificate that is cut short")
		}
		parsed, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, errors.New("holds a certificate that is damaged")
		}
		chain = append(chain, parsed)
	}
	if chain == nil {
		return nil, errNoCertificate
	}
	return chain, nil
}

// matchKey adds a fault unless the key is that of one of the certificates. A
// key that takes a passphrase cannot be compared.
func (s *Survey) matchKey(where string, chain []*x509.Certificate, keyPlace, keyText string) {
	if strings.Contains(keyText, "ENCRYPTED PRIVATE KEY") || strings.Contains(keyText, "Proc-Type: 4,ENCRYPTED") {
		return
	}
	parsed, _ := keyutil.ParsePrivateKeyPEM([]byte(keyText)) // Its error is not known to be safe.
	key, ok := parsed.(crypto.Signer)
	if !ok {
		s.fault(where, Unreadable, "has no usable key: %s is not a private key in PEM", keyPlace)
		return
	}
	public, _ := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	if !slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return public.Equal(c.PublicKey) }) {
		s.fault(where, KeyMismatch, "does not match %s", keyPlace)
	}
}

package signature

import (
	"crypto"
	"encoding/pem"
	"fmt"
	"os"
	"strings"

	"github.com/sigstore/sigstore/pkg/cryptoutils"
	sigstore "github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/scalar"
)

const maxKeyFileBytes = 1 << 20

// Demand is met by a signature from any one of its keys.
type Demand struct {
	// description names the key files, and who asks for them.
	description string
	verifiers   []sigstore.Verifier
}

// NewDemand reads files of public keys. by says who makes the demand.
func NewDemand(paths []string, by string) (Demand, error) {
	demand := Demand{description: fmt.Sprintf("%s, which %s demands", strings.Join(paths, " or "), by)}
	for _, path := range paths {
		verifiers, err := readKeys(path)
		if err != nil {
			return Demand{}, fmt.Errorf("cannot read the key for the signature that %s demands: %w", by, err)
		}
		demand.verifiers = append(demand.verifiers, verifiers...)
	}
	return demand, nil
}

// readKeys never quotes the file, which may be a private key given by mistake.
func readKeys(path string) (verifiers []sigstore.Verifier, err error) {
	notAKey := image.Errorf(image.ErrInvalid,
		"%s is not a file of public keys in PEM; give the cosign.pub that cosign generate-key-pair wrote", path)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxKeyFileBytes {
		return nil, notAKey
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// A key that has been through a template is often indented.
	var text []byte
	for line := range strings.Lines(scalar.Text(content)) {
		text = append(text, strings.TrimSpace(line)+"\n"...)
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		key, err := cryptoutils.UnmarshalPEMToPublicKey(pem.EncodeToMemory(block))
		if err != nil {
			return nil, notAKey
		}
		// cosign 2 hashes with SHA-256 for every key, and cosign 3 chooses by the key.
		old, err := sigstore.LoadVerifier(key, crypto.SHA256)
		if err != nil {
			return nil, notAKey
		}
		verifiers = append(verifiers, old)
		if current, err := sigstore.LoadDefaultVerifier(key, options.WithED25519ph()); err == nil {
			verifiers = append(verifiers, current)
		}
	}
	if verifiers == nil {
		return nil, notAKey
	}
	return verifiers, nil
}

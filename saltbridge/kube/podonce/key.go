package podonce

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"saltbridge/saltbridge/kube"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The key is random, and kept in a Secret so that whoever may only read a
// record cannot test guesses at a password against it.
const (
	keyName  = "saltbridge-once-key"
	keyEntry = "key"
)

// keyRef says which key a record's digests were made with.
type keyRef struct {
	Namespace   string `json:"namespace"`
	Fingerprint string `json:"fingerprint"`
}

func keyedDigest(key []byte, text string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func fingerprint(key []byte) string { return keyedDigest(key, "fingerprint")[:16] }

// digest returns the caller's digest for comparing with a record that has a key.
func (s Store) digest(ctx context.Context, record *Record, caller Caller) (string, error) {
	key, err := s.readKey(ctx, record.Key.Namespace)
	if apierrors.IsNotFound(err) || err == nil && fingerprint(key) != record.Key.Fingerprint {
		// Another key would make every run look new.
		return "", fmt.Errorf("cannot tell whether this pod has run before: the Secret %s/%s was deleted or replaced; "+
			"restore it, or call forget_once to let the pod run again", record.Key.Namespace, keyName)
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell whether this pod has run before: %w", withRemedy(err))
	}
	return keyedDigest(key, caller.Content), nil
}

// digestToStore gives a key to a record that has nothing to compare with. The
// key is in kube-system, or for a user without rights there beside the record.
func (s Store) digestToStore(ctx context.Context, record *Record, caller Caller) (string, error) {
	if record.Success != nil || record.Running != nil {
		return s.digest(ctx, record, caller)
	}
	namespace := metav1.NamespaceSystem
	key, err := s.readOrCreateKey(ctx, namespace)
	if apierrors.IsForbidden(err) {
		namespace = s.Namespace
		key, err = s.readOrCreateKey(ctx, namespace)
	}
	if err != nil {
		return "", fmt.Errorf("cannot get the key for once records: %w", withRemedy(err))
	}
	record.Key = keyRef{Namespace: namespace, Fingerprint: fingerprint(key)}
	return keyedDigest(key, caller.Content), nil
}

func (s Store) readKey(ctx context.Context, namespace string) ([]byte, error) {
	secret, err := kube.Fetch(ctx, s.Client, func() (*corev1.Secret, error) {
		return s.Client.API.Secrets(namespace).Get(ctx, keyName, metav1.GetOptions{})
	})
	if err != nil {
		return nil, err
	}
	if len(secret.Data[keyEntry]) == 0 {
		return nil, fmt.Errorf("the Secret %s/%s holds no key; restore it, or delete it", namespace, keyName)
	}
	return secret.Data[keyEntry], nil
}

func (s Store) readOrCreateKey(ctx context.Context, namespace string) ([]byte, error) {
	for {
		if key, err := s.readKey(ctx, namespace); !apierrors.IsNotFound(err) {
			return key, err
		}
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: keyName, Labels: map[string]string{recordLabel: "key"}},
			Immutable:  new(true),
			Data:       map[string][]byte{keyEntry: []byte(rand.Text())},
		}
		err := s.Client.Retry(ctx, func() error {
			_, err := s.Client.API.Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{})
			return err
		})
		if err != nil && !apierrors.IsAlreadyExists(err) && !s.pauseIfPassing(ctx, err) {
			return nil, err
		}
	}
}

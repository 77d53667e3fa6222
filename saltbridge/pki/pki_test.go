package pki

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func issue(t *testing.T, from, until time.Duration) (certificate, key string) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotBefore: now.Add(from), NotAfter: now.Add(until)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(err, keyErr); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func TestAFolderIsSurveyed(t *testing.T) {
	good, goodKey := issue(t, -day, 30*day)
	soon, soonKey := issue(t, -day, 30*day-time.Second)
	expired, _ := issue(t, -day, -time.Second)
	early, _ := issue(t, time.Hour, 90*day)
	der, _ := pem.Decode([]byte(soon))
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	dir := t.TempDir()
	for name, content := range map[string]string{
		"good.crt": good, "good.key": goodKey,
		"windows.crt": "\ufeff" + strings.ReplaceAll("a comment\n"+good, "\n", "\r\n"),
		"notes.txt":   "nothing", "sa.key": goodKey, "old/expired.crt": expired,
		"kubelet-client-2020-01-01-00-00-00.pem": expired, "kubelet-client-current.pem": good + goodKey,
		"sub/soon.crt": soon, "soon.der": string(der.Bytes), "bundle.pem": good + expired, "early.crt": early,
		"wrong.pem": good, "wrong-key.pem": soonKey, "joined.pem": good + soonKey,
		"cut.pem": good[:100] + "\n" + good, "empty.crt": "", "cutkey.crt": good, "cutkey.key": goodKey[:60],
		"admin.conf": fmt.Sprintf("clusters:\n- {name: c, cluster: {certificate-authority: sub/soon.crt}}\n"+
			"users:\n- {name: u, user: {client-certificate-data: %s, client-key-data: %s}}\n---\n", encode(good), encode(soonKey)),
		"broken.conf": "clusters: []\nusers: *" + encode(goodKey),
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	survey := Survey{Now: now, MinDays: 30, Exclude: []string{"old"}}
	if err := survey.AddPath(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	got := map[string]FaultKind{}
	for _, fault := range survey.Faults {
		got[strings.TrimPrefix(fault.Where, dir+"/")] = fault.Kind
	}
	want := map[string]FaultKind{
		"sub/soon.crt": Expiring, "soon.der": Expiring, "bundle.pem (certificate 2)": Expiring, "early.crt": NotYetValid,
		"wrong.pem": KeyMismatch, "joined.pem": KeyMismatch, "cut.pem": Unreadable, "empty.crt": Unreadable, "cutkey.crt": Unreadable,
		"admin.conf (the CA of the cluster c)": Expiring, "admin.conf (the user u)": KeyMismatch, "broken.conf": Unreadable,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if shown := fmt.Sprint(survey.Faults); strings.Contains(shown, goodKey[30:55]) || strings.Contains(shown, encode(goodKey)[:20]) {
		t.Errorf("a key is shown: %s", shown)
	}
}

func TestAFolderWithoutCertificatesIsNoSuccess(t *testing.T) {
	if err := new(Survey).AddPath(t.Context(), t.TempDir()); !errors.Is(err, ErrNone) {
		t.Errorf("got %v", err)
	}
}

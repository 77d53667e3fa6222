package kubelet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func kubeletWithFiles(t *testing.T, flags string, files map[string]string) (Command, string) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return strings.Fields(strings.ReplaceAll(flags, "DIR", dir)), dir
}

func TestKubeletCredentials(t *testing.T) {
	const kubeconfig = `
current-context: own
contexts: [{name: own, context: {cluster: a, user: own}}]
clusters: [{name: a, cluster: {certificate-authority: ca.crt}}]
users:
- {name: own, user: {client-certificate: CERTIFICATE, client-key: CERTIFICATE}}
- {name: unused, user: {client-key: unused.key}}`
	for _, c := range []struct{ certificate, flags, want string }{
		{"own.pem", "--kubeconfig=DIR/kubeconfig", "ca.crt kubeconfig own.pem"},
		{"kubelet-client-current.pem", "--kubeconfig=DIR/kubeconfig", "ca.crt kubeconfig"},
		{"missing.pem", "--kubeconfig=DIR/kubeconfig", "ca.crt kubeconfig"},
		{"", "--kubeconfig=DIR/missing --config=DIR/config", "clients.crt"},
		{"", "--config=DIR/config --client-ca-file=DIR/ca.crt --tls-cert-file DIR/own.pem", "ca.crt own.pem"},
	} {
		command, dir := kubeletWithFiles(t, c.flags, map[string]string{
			"kubeconfig": strings.ReplaceAll(kubeconfig, "CERTIFICATE", c.certificate),
			"config":     "\ufeff# settings\r\n---\r\nauthentication: {x509: {clientCAFile: clients.crt}}\r\n---\r\n",
			"ca.crt":     "", "own.pem": "", "unused.key": "", "clients.crt": "", "kubelet-client-2026-01-02-03-04-05.pem": "",
		})
		if err := os.Symlink("kubelet-client-2026-01-02-03-04-05.pem", filepath.Join(dir, "kubelet-client-current.pem")); err != nil {
			t.Fatal(err)
		}
		if got := strings.ReplaceAll(strings.Join(command.Credentials(), " "), dir+"/", ""); got != c.want {
			t.Errorf("%s with %q: got %q, want %q", c.flags, c.certificate, got, c.want)
		}
	}
}

func TestAFaultInTheKubeletsConfigurationShowsNoSecret(t *testing.T) {
	command, _ := kubeletWithFiles(t, "--config=DIR/config", map[string]string{"config": "staticPodURLHeader: {Authorization: [*hunter22]}"})
	if _, err := command.HealthURL(); err == nil || strings.Contains(err.Error(), "hunter22") {
		t.Errorf("got %v", err)
	}
}

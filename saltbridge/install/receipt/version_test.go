package receipt

import "testing"

func TestTheVersionOfAnOrigin(t *testing.T) {
	for image, want := range map[string]string{
		"registry.example.com:5000/app:2":                  "2",
		"https://10.0.0.1/kubernetes-1.30/app-2.1.tgz":     "2.1",
		"https://example.com/v2.1/app-ubuntu-22.04.tar.gz": "2.1",
		"/srv/app-2.tar.gz":                                "2",
		"/srv/app_v2.zip":                                  "2",
		"https://example.com/latest/app-linux-x86_64.zip":  "0123456789ab",
	} {
		if got := (Origin{Image: image, Digest: "sha256:0123456789abcdef"}).Version(); got != want {
			t.Errorf("%s has the version %q, want %q", image, got, want)
		}
	}
}

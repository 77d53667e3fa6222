package image

import (
	"errors"
	"strings"
	"testing"
)

var someDigest = "sha256:" + strings.Repeat("ab", 32)

var references = map[string]string{
	"busybox":                              "docker.io/library/busybox:latest",
	" docker://calico/ctl:v3.1.3\r\n":      "docker.io/calico/ctl:v3.1.3",
	"index.docker.io/calico/ctl/":          "docker.io/calico/ctl:latest",
	"localhost:5000/a/b:1@" + someDigest:   "localhost:5000/a/b:1@" + someDigest,
	"[::1]:5000/a@" + someDigest:           "[::1]:5000/a@" + someDigest,
	"oci:5000/tools":                       "oci:5000/tools:latest",
	"oci:/srv/images/":                     "oci:/srv/images",
	"oci:///srv/a@b:v1":                    "oci:/srv/a@b:v1",
	"oci:/srv/images@" + someDigest:        "oci:/srv/images@" + someDigest,
	"docker-archive:/a.tar:calico/ctl:1.0": "docker-archive:/a.tar:calico/ctl:1.0",
}

func TestParseReference(t *testing.T) {
	for text, want := range references {
		if ref, err := ParseReference(text); err != nil || ref.String() != want {
			t.Errorf("%q: got %s, %v; want %s", text, ref, err, want)
		}
	}
	for text, cause := range map[string]string{
		"": "invalid reference", "Calico/CTL": "lowercase", "a:": "invalid reference", "a@sha256:12": "invalid",
		"https://quay.io/a": "leave out https://", "oci:images": "absolute path", "oci:/images:": "tag is empty",
		"oci:/images@sha256:12": "length", "me:hunter2@quay.io/a": "auth", "docker://me:hunter2@quay.io/a": "auth",
		"me:hunter2/x@quay.io/a": "auth", "me:a@b/hunter2@quay.io/a@" + someDigest: "auth", "hunter2@quay.io/a:1": "auth",
		"me:hunter2@quay.io": "auth", "https://me:hunter2/x@quay.io/a": "leave out https://", "me:hunter2://x@quay.io/a": "auth",
	} {
		if _, err := ParseReference(text); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

func FuzzParseReference(f *testing.F) {
	for text := range references {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if ref, err := ParseReference(text); err == nil {
			if again, err := ParseReference(ref.String()); again != ref {
				t.Fatalf("%q became %#v, then %#v, %v", text, ref, again, err)
			}
		}
	})
}

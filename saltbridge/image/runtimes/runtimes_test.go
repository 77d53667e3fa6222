package runtimes

import (
	"errors"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

const dockerMessages = `{"status":"Downloading","id":"a","progressDetail":{"current":1,"total":10}}
{"status":"Downloading","id":"b","progressDetail":{"current":2,"total":20}}
{"status":"Download complete","id":"a","progressDetail":{}}
{"status":"Extracting","id":"a","progressDetail":{"current":3,"total":10}}
`

func TestDockerMessages(t *testing.T) {
	var last image.Progress
	follow := func(text string) error {
		return followMessages(strings.NewReader(text), "pulling", func(p image.Progress) { last = p })
	}
	if err := follow(dockerMessages); err != nil || last != (image.Progress{Message: "pulling", Done: 12, Total: 30}) {
		t.Errorf("got %+v, %v", last, err)
	}
	for ending, want := range map[string]string{`{"errorDetail":{"message":"no space"}}`: "no space", `{"error":"old"}`: "old", `{"status":`: "unexpected EOF"} {
		if err := follow(dockerMessages + ending); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", ending, err, want)
		}
	}
}

func TestAPullFailureHoldsNoSecret(t *testing.T) {
	login := keychain.Login{Credentials: image.Credentials{Username: "alice", Password: "hunter2"}}
	cause := errors.New(`Get "https://store.test/blob?signature=signed": unauthorized: hunter2 is wrong`)
	err := pullFailure(t.Context(), image.ViaDocker, cause, login, nil)
	if text := err.Error(); !errors.Is(err, image.ErrDenied) || strings.Contains(text, "hunter2") || strings.Contains(text, "signed") {
		t.Errorf("got %v", err)
	}
}

func TestNameInRuntime(t *testing.T) {
	id := digest.FromString("config")
	for recorded, want := range map[string]string{
		"v1 tools:v1":          "docker.io/library/tools:v1",
		"a.test:5000/tools:v1": "a.test:5000/tools:v1",
		"latest":               "localhost/saltbridge/loaded:" + id.Encoded(),
		"oci:/path:v1":         "localhost/saltbridge/loaded:" + id.Encoded(),
	} {
		if got := nameInRuntime(strings.Fields(recorded), id).String(); got != want {
			t.Errorf("%s: got %s, want %s", recorded, got, want)
		}
	}
}

package pulling

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/op"
)

func TestLoginsAsPeopleWriteThem(t *testing.T) {
	var args AuthArgs
	err := op.DecodeFile(`
auth:
  username: alice
  password: |
    given secret
registries:
  hub: {username: bob, password: 1234, email: bob@example.com, reauth: true}
  'https://A.test:5000/v1/': {username: carol, password: ' spaced secret '}
  b.test: {auth: ZGF2ZTplbmNvZGVk}
  c.test: {identitytoken: token secret}
  c.test/apps: {username: erin, password: apps secret}
  empty.test: {username: nobody}
  odd.test: [what]
  none.test:
`, &args)
	if err != nil {
		t.Fatal(err)
	}
	want := image.Auth{
		Given: &image.Credentials{Username: "alice", Password: "given secret"},
		ByRegistry: map[string]image.Credentials{
			"docker.io":   {Username: "bob", Password: "1234"},
			"a.test:5000": {Username: "carol", Password: " spaced secret "},
			"b.test":      {Username: "dave", Password: "encoded"},
			"c.test/apps": {Username: "erin", Password: "apps secret"},
			"c.test":      {IdentityToken: "token secret"},
		},
	}
	if diff := cmp.Diff(want, args.imageAuth()); diff != "" {
		t.Error(diff)
	}
	if fingerprinted, err := json.Marshal(args); err != nil || strings.Contains(string(fingerprinted), "secret") {
		t.Errorf("got %s, %v", fingerprinted, err)
	}
}

package services

import (
	"encoding/json"
	"testing"
)

func TestStoredFactsKeepTheirKeys(t *testing.T) {
	const wait = `{"wait":{"unit":"a.service","stable_for":2000000000},"previous":"01","changes":`
	for stored, want := range map[string]string{
		`{"reloaded":true,"enabled":true,"started":true}`: "read anew from its files and enabled and started",
		`{"enabled":false,"restarted":"/etc/a changed"}`:  "disabled and restarted (/etc/a changed)",
		`{}`: "",
	} {
		var facts serviceFacts
		if err := json.Unmarshal([]byte(wait+stored+"}"), &facts); err != nil || facts.Changes.String() != want {
			t.Errorf("%s was read as %q, %v", stored, facts.Changes, err)
		}
		if written, err := json.Marshal(facts); err != nil || string(written) != wait+stored+"}" {
			t.Errorf("%s was written as %s, %v", stored, written, err)
		}
	}
}

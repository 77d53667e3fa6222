package config

import "testing"

func TestAPolicyThatDemandsNothingIsRefused(t *testing.T) {
	for _, text := range []string{
		"verify: {r.test: }", "verify: {r.test: {}}", "verify: {r.test: {key: ''}}", "verify: {key: /etc/cosign.pub}",
		"verify: {'*.test': {key: /etc/cosign.pub}}",
	} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

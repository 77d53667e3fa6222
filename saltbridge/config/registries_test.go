package config

import (
	"strings"
	"testing"
)

func TestBadRegistrySettingsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"registries: {a.test: {mirrors: 'ftp://b.test'}}":              "https://HOST:PORT",
		"registries: {a.test: {mirrors: 'https://me:hunter2@b.test'}}": "no login",
		"registries: {a.test: {key_file: /key}}":                       "needs cert_file",
		"registries: {a.test: {ca_file: ca.crt}}":                      "absolute path",
		"registry_proxy: 'ftp://me:hunter2@b.test'":                    "http://HOST:PORT",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", text, err, want)
		}
	}
}

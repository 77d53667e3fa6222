package reboot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReasons(t *testing.T) {
	const tool = "usr/bin/needs-restarting"
	for want, files := range map[string]map[string]string{
		"": {"proc/stat": "cpu 1\nbtime 99999999999\n", "boot/vmlinuz-6": "", tool: "#!/bin/sh\n"},
		"/run/reboot-required exists, for dbus, libc6":  {"run/reboot-required": "", "run/reboot-required.pkgs": "libc6\ndbus\nlibc6\n"},
		"/boot/vmlinuz-6 was installed after this boot": {"proc/stat": "cpu 1\nbtime 1\n", "boot/vmlinuz-6": ""},
		"needs-restarting says":                         {tool: "#!/bin/sh\necho Reboot is required; exit 1"},
		"cannot tell":                                   {tool: "#!/bin/sh\necho no repository; exit 1"},
	} {
		root := t.TempDir()
		for name, content := range files {
			path := filepath.Join(root, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700)); err != nil {
				t.Fatal(err)
			}
		}
		reasons, err := Reasons(t.Context(), root)
		if err != nil {
			reasons = append(reasons, err.Error())
		}
		if got := strings.Join(reasons, "; "); !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

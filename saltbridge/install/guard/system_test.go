package guard

import "testing"

func TestWhichPathsAreSharedWithTheSystem(t *testing.T) {
	for _, c := range []struct {
		destination, path string
		shared            bool
	}{
		{"/", "/opt/cni", true},
		{"/etc", "/etc/ssl/certs", true},
		{"/etc/ssl", "/etc/ssl/certs", true},
		{"/usr/lib", "/usr/lib/ssl", true},
		{"/usr/local", "/usr/local/share/man", true},
		{"/var/lib", "/var/lib/docker", true},
		{"/opt", "/opt/cni/bin", true},
		{"/opt/app", "/opt/app/current", false},
		{"/usr/local/go", "/usr/local/go/bin", false},
		{"/var/lib/app", "/var/lib/app/current", false},
	} {
		if got := IsShared(c.destination, c.path); got != c.shared {
			t.Errorf("%s below %s: got %v", c.path, c.destination, got)
		}
	}
}

package systemd

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestHookOrder(t *testing.T) {
	const all = "containerd.service docker.service kubelet.service"
	for name, c := range map[string]struct {
		hook          Hook
		after, before string
	}{
		"default":       {Hook{}, networkOnline, all},
		"none":          {Hook{Order: Order{After: []string{}, Before: []string{}}}, "", ""},
		"after Docker":  {Hook{Order: Order{After: []string{"docker.service"}}}, "docker.service", "kubelet.service"},
		"needs kubelet": {Hook{Order: Order{Requires: []string{"kubelet.service"}}}, "kubelet.service " + networkOnline, ""},
		"required":      {Hook{Order: Order{Before: []string{}, RequiredBy: []string{"a.service"}}}, networkOnline, "a.service"},
		"container":     {Hook{Runtimes: runtimeChain[:2]}, "containerd.service docker.service " + networkOnline, "kubelet.service"},
		"own order":     {Hook{Manifest: "[Unit]\nAfter=docker.service"}, "docker.service", ""},
	} {
		c.hook.Command = []string{"true"}
		text, err := c.hook.unitText("")
		settings := parseSettings(text)
		after, before := strings.Join(settings["Unit.After"], " "), strings.Join(settings["Unit.Before"], " ")
		if err != nil || after != c.after || before != c.before {
			t.Errorf("%s: after %q, before %q, %v", name, after, before, err)
		}
	}
}

func TestAHookWantsTheNetworkThatItWaitsFor(t *testing.T) {
	for name, c := range map[string]struct {
		order Order
		want  []string
	}{
		"default":      {Order{}, []string{networkOnline}},
		"other wants":  {Order{Wants: []string{"a.service"}}, []string{"a.service", networkOnline}},
		"turned off":   {Order{Wants: []string{}}, nil},
		"not after it": {Order{After: []string{}, Wants: []string{"a.service"}}, []string{"a.service"}},
	} {
		if got := c.order.withDefaults(nil, false).Wants; !slices.Equal(got, c.want) {
			t.Errorf("%s: wants %q", name, got)
		}
	}
}

func TestParseSettings(t *testing.T) {
	got := parseSettings("[A]\nx=1 \\\n# note\n 2\ny=1\ny=\n; z=1\n[B]\n x = a\\\\\nx=b\n")
	if diff := cmp.Diff(map[string][]string{"A.x": {"1", "2"}, "B.x": {`a\\`, "b"}}, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzHookCommandAddsNoSetting(f *testing.F) {
	f.Add("x\n[Install]\nRequiredBy=docker.service")
	f.Add("\\")
	f.Fuzz(func(t *testing.T, word string) {
		parseSettings(word)
		text, err := Hook{Command: []string{"echo", word}}.unitText("")
		if err == nil && (!slices.Equal(wantedLinks(text), []string{"multi-user.target.wants"}) || len(parseSettings(text)) != 9) {
			t.Fatal(text)
		}
	})
}

func TestUnitName(t *testing.T) {
	for name, want := range map[string]string{
		"kubelet": "kubelet.service", "a.b": "a.b.service", "a.timer": "a.timer", "getty@tty1": "getty@tty1.service",
		"": "", "a b": "", "../a": "", "a\n": "", "-a": "", "a@": "", "%n": "", strings.Repeat("a", 250): "",
	} {
		if got, err := UnitName(name); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
}

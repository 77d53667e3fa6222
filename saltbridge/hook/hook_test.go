package hook

import (
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/systemd"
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
		settings := systemd.ParseSettings(text)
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

func FuzzHookCommandAddsNoSetting(f *testing.F) {
	f.Add("x\n[Install]\nRequiredBy=docker.service")
	f.Add("\\")
	f.Fuzz(func(t *testing.T, word string) {
		systemd.ParseSettings(word)
		text, err := Hook{Command: []string{"echo", word}}.unitText("")
		if err == nil && (!slices.Equal(systemd.WantedLinks(text), []string{"multi-user.target.wants"}) || len(systemd.ParseSettings(text)) != 9) {
			t.Fatal(text)
		}
	})
}

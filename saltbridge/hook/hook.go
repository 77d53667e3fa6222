// Package hook installs one-shot units that run at each boot, and runs them.
package hook

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/systemd"
)

const (
	format = 1
	// mark starts each unit file that is ours to replace or remove.
	mark = "# Installed by saltbridge, format "

	networkOnline = "network-online.target"
)

// runtimeChain lists the units that start containers, in the order they start.
var runtimeChain = []string{"containerd.service", "docker.service", "kubelet.service"}

// Hook is a one-shot unit that runs at each boot.
type Hook struct {
	Unit string
	// Command is run, unless there is a Manifest: a whole unit file, or the
	// lines of its [Service] section.
	Command  []string
	Manifest string
	// Environment and Input are kept where only root can read them. Input is
	// for the command, which finds it at Installer.InputPath.
	Environment map[string]string
	Input       string
	// Runtimes start before the hook, whatever the order says.
	Runtimes []string
	Order    Order
	// TimeLimit ends a run, at boot too.
	TimeLimit time.Duration
}

// Order places a hook among other units. A nil After, Wants or Before has a
// default: once the network is online, and before any container starts.
type Order struct{ After, Wants, Before, Requires, RequiredBy []string }

func (o Order) withDefaults(runtimes []string, ordersItself bool) Order {
	if o.After == nil && !ordersItself {
		o.After = []string{networkOnline}
	}
	// After alone waits for the network only if some other unit wants it.
	if turnedOff := o.Wants != nil && len(o.Wants) == 0; !turnedOff && slices.Contains(o.After, networkOnline) {
		o.Wants = append(slices.Clip(o.Wants), networkOnline)
	}
	// Requires alone would start both units at once.
	for _, required := range o.Requires {
		if !slices.Contains(o.Before, required) {
			o.After = append(slices.Clip(o.After), required)
		}
	}
	o.After = slices.Concat(o.After, runtimes)
	if o.Before == nil && !ordersItself {
		o.Before = runtimeChain
		for i, runtime := range runtimeChain {
			if slices.Contains(o.After, runtime) {
				o.Before = runtimeChain[i+1:]
			}
		}
	}
	o.Before = slices.Concat(o.Before, o.RequiredBy)
	return o
}

// unitText writes the unit file. systemd merges sections of the same name, and
// the last value wins, so a manifest is kept as it is and overrides defaults.
func (h Hook) unitText(environmentPath string) (string, error) {
	body, err := h.body()
	if err != nil {
		return "", err
	}
	options := systemd.ParseSettings(body)
	if types := options["Service.Type"]; len(types) > 0 && types[len(types)-1] != "oneshot" {
		return "", errors.New("a hook runs to its end, so its Type is oneshot; for a daemon, use service_ready")
	}
	// Each becomes the name of a folder.
	for _, unit := range slices.Concat(options["Install.WantedBy"], options["Install.RequiredBy"]) {
		if full, err := systemd.UnitName(unit); err != nil || full != unit {
			return "", fmt.Errorf("want the whole names of units in [Install], got %q", unit)
		}
	}
	ordersItself := len(options["Unit.After"])+len(options["Unit.Before"]) > 0
	order := h.Order.withDefaults(h.Runtimes, ordersItself)

	var text strings.Builder
	list := func(key string, units []string) {
		if len(units) > 0 {
			fmt.Fprintf(&text, "%s=%s\n", key, strings.Join(slices.Compact(slices.Sorted(slices.Values(units))), " "))
		}
	}
	fmt.Fprintf(&text, "%s%d. Changes made here are undone.\n[Unit]\nDescription=saltbridge hook %%N\n", mark, format)
	list("Wants", order.Wants)
	list("Requires", order.Requires)
	list("After", order.After)
	list("Before", order.Before)
	text.WriteString("\n[Install]\nWantedBy=multi-user.target\n")
	list("RequiredBy", order.RequiredBy)
	fmt.Fprintf(&text, "\n[Service]\nType=oneshot\nRemainAfterExit=yes\nTimeoutStartSec=%dms\n", h.TimeLimit.Milliseconds())
	if len(h.Environment) > 0 {
		fmt.Fprintf(&text, "EnvironmentFile=%s\n", strings.ReplaceAll(environmentPath, "%", "%%"))
	}
	return text.String() + strings.TrimPrefix(body, "[Service]\n"), nil
}

func (h Hook) body() (string, error) {
	if h.Manifest != "" {
		if !carriable(h.Manifest) {
			return "", errors.New("the manifest is not UTF-8 text")
		}
		return "[Service]\n" + strings.TrimSpace(strings.ReplaceAll(h.Manifest, "\r\n", "\n")) + "\n", nil
	}
	command, err := quoteCommand(h.Command)
	return "[Service]\nExecStart=" + command + "\n", err
}

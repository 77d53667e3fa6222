package services

import (
	"context"
	"strings"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

// ServiceArgs is what services and the kubelet have in common.
type ServiceArgs struct {
	Name              string        `arg:"name,required" help:"The unit. Without a type, it is a service."`
	Enable            *bool         `arg:"enable" help:"Whether the unit starts at boot. When unset, a state enables it and a restart leaves it as it is."`
	Probe             *probeArg     `arg:"probe" help:"What must pass: a URL, tcp://HOST:PORT, or a map with one of http, tcp and command. A map may add timeout for one attempt (5s) and verify_ssl."`
	StableFor         time.Duration `arg:"stable_for" default:"2s" help:"How long the unit must have been up without a restart. Time before the call counts."`
	RestartOn         []string      `arg:"restart_on,path" help:"Files or folders. The unit is restarted when their content is not what it started with."`
	RestartOnOptional []string      `arg:"restart_on_optional,path" help:"The same, for files or folders that need not exist. One that appears or goes is a change."`
}

// Validate completes the unit's name.
func (a *ServiceArgs) Validate() (err error) {
	a.Name, err = systemd.UnitName(a.Name)
	return err
}

type probeArg struct{ service.Probe }

func (*probeArg) ArgType() string { return "URL or map" }

func (p *probeArg) DecodeArg(value any) error {
	if text, ok := value.(string); ok {
		text = scalar.Trim(text)
		if address, isTCP := strings.CutPrefix(text, "tcp://"); isTCP {
			value = map[string]any{"tcp": strings.TrimSuffix(address, "/")}
		} else if strings.Contains(text, "://") {
			value = map[string]any{"http": text}
		}
	}
	if _, ok := value.(map[string]any); !ok {
		return op.Errorf(op.BadArgument, "want a URL, tcp://HOST:PORT, or a map with one of http, tcp and command")
	}
	var keys struct {
		HTTP      string        `arg:"http"`
		TCP       string        `arg:"tcp"`
		Command   arg.Command   `arg:"command"`
		Timeout   time.Duration `arg:"timeout" default:"5s"`
		VerifySSL bool          `arg:"verify_ssl" default:"true"`
	}
	if err := op.DecodeValue(value, &keys); err != nil {
		return err
	}
	p.Probe = service.Probe{HTTP: keys.HTTP, Insecure: !keys.VerifySSL, TCP: keys.TCP, Command: keys.Command, Timeout: keys.Timeout}
	return p.Validate()
}

func (f *Family) serviceOperations() []*op.Operation {
	declare := func(info op.Info) *op.Operation {
		info.Timeout, info.Codes = 5*time.Minute, units.Codes
		return op.Declare(op.Spec[ServiceArgs]{
			Info:  info,
			Locks: func(args *ServiceArgs) []string { return units.Lock(args.Name) },
			Plan: func(ctx context.Context, call *op.Call, args *ServiceArgs) (*op.Plan, error) {
				return (&job{family: f, call: call, args: args, always: info.Kind == op.Action}).plan(ctx)
			},
			Recover: f.recoverService,
		})
	}
	return []*op.Operation{
		declare(op.Info{
			Function: "ensure_service", State: "service_ready", Kind: op.State,
			Help: "Start a systemd unit, and wait until it works.\n\n" +
				"Changed unit files are reloaded, and the unit is enabled and started. It is ready when it is active, " +
				"its `probe` passes, and it has not restarted for `stable_for`. A crash loop fails early, with the " +
				"unit's last journal lines.\n\n" +
				"It is restarted, once, when a `watch` or `listen` fires, or when its binary or a file in `restart_on` " +
				"is not what the running process started with.",
			Example: "containerd restart_on=/etc/containerd/config.toml",
			StateExample: `etcd:
  saltbridge.service_ready:
    - probe: http://127.0.0.1:2379/health
    - restart_on:
      - /etc/default/etcd`,
		}),
		declare(op.Info{
			Function: "restart_service", Kind: op.Action,
			Help: "Restart a systemd unit, and wait until it works.\n\n" +
				"This is `ensure_service` with a restart on every call. A stopped unit is started.",
			Example: "etcd probe=http://127.0.0.1:2379/health",
		}),
	}
}

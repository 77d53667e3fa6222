package boot

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"time"

	"saltbridge/saltbridge/hook"
	"saltbridge/saltbridge/netfilter"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/units"
	"saltbridge/saltbridge/systemd"
)

// RedirectNameArgs names a redirect.
type RedirectNameArgs struct {
	Name    string `arg:"name,required" help:"A label, with which the rule is tagged."`
	Persist bool   `arg:"persist" default:"true" help:"Also manage the hook that puts the rule back at boot. When false, systemd is left alone."`
}

func (a RedirectNameArgs) id() string   { return netfilter.ID(a.Name) }
func (a RedirectNameArgs) unit() string { return "saltbridge-redirect-" + a.id() + ".service" }

type redirectArgs struct {
	RedirectNameArgs
	Destination ipv4Arg  `arg:"destination,required" help:"The address that pods connect to."`
	Port        int      `arg:"port" default:"80" help:"The TCP port that they connect to."`
	Interface   string   `arg:"interface" default:"cali+" help:"The pods' interfaces. A final + stands for any ending."`
	ToAddress   *ipv4Arg `arg:"to_address" help:"Where the connections go. When unset: the host's own address, which is read again at each boot."`
	ToInterface string   `arg:"to_interface" help:"The interface that has the host's address. When unset: that of the default route."`
	ToPort      int      `arg:"to_port" default:"8181" help:"The port that they go to."`
	Backend     string   `arg:"backend" default:"auto" enum:"auto|nft=nftables=nf_tables|legacy" help:"The back end of iptables; auto is the one that the host's iptables uses."`
	RequiredBy  unitsArg `arg:"required_by" help:"Units that must not start without the rule, such as containerd."`
}

func (a *redirectArgs) Validate() error {
	switch {
	case min(a.Port, a.ToPort) < 1 || max(a.Port, a.ToPort) > math.MaxUint16:
		return errors.New("port and to_port must be from 1 to 65535")
	case a.ToAddress != nil && a.ToInterface != "":
		return errors.New("want to_address or to_interface, not both")
	case a.ToAddress != nil && a.ToAddress.IsLoopback():
		return errors.New("argument \"to_address\": the kernel drops what is sent from an interface to a loopback address")
	case len(a.RequiredBy) > 0 && !a.Persist:
		return errors.New("required_by needs the boot hook, and so persist")
	}
	if err := netfilter.CheckInterface(a.Interface); err != nil {
		return fmt.Errorf("argument \"interface\": %w", err)
	}
	return nil
}

type ipv4Arg struct{ netip.Addr }

func (*ipv4Arg) ArgType() string { return "IPv4 address" }

func (a *ipv4Arg) DecodeArg(value any) (err error) {
	var text string
	if err = op.DecodeValue(value, &text); err == nil {
		a.Addr, err = netfilter.ParseAddress(text)
	}
	return err
}

func (f *Family) redirectOperations() []*op.Operation {
	return []*op.Operation{
		op.Declare(op.Spec[redirectArgs]{
			Info: op.Info{
				Function: "add_redirect", State: "redirect_present", Kind: op.State, Timeout: 5 * time.Minute,
				// At boot a runtime may require the rule, whatever the disk holds.
				Codes: units.Codes, Redelivers: true, RunsOnFullDisk: true,
				Help: "Send the pods' connections to one address and port to a proxy on the host.\n\n" +
					"This is the DNAT rule that a credentials proxy such as kiam needs. There is exactly one rule for the " +
					"label, and a change leaves no moment without one. Open connections that would pass it by are cut. " +
					"The rule outlives the daemon, and a hook puts it back at boot before any container starts.",
				Example: "credentials destination=192.0.2.254 port=80 to_port=8181",
				StateExample: `credentials:
  saltbridge.redirect_present:
    - destination: 192.0.2.254
    - interface: cali+
    - to_port: 8181`,
			},
			Locks: func(args *redirectArgs) []string {
				// The hook makes this same call without persist, and is awaited.
				if args.Persist {
					return units.Lock(args.unit())
				}
				return []string{redirectsLock}
			},
			Plan:    f.planRedirect,
			Recover: f.recoverRedirect,
		}),
		op.Declare(op.Spec[RedirectNameArgs]{
			Info: op.Info{
				Function: "remove_redirect", State: "redirect_absent", Kind: op.State, Timeout: 5 * time.Minute,
				Codes: units.Codes, Redelivers: true,
				Help: "Remove a redirect's rule and its boot hook.\n\n" +
					"The connections that it redirected are cut. Other rules are left as they are.",
				Example: "credentials",
				StateExample: `credentials:
  saltbridge.redirect_absent`,
			},
			// Not redirectsLock: that sorts first, and would be held while this
			// waits for a call whose hook needs it.
			Locks: func(args *RedirectNameArgs) []string { return units.Lock(args.unit()) },
			Plan:  f.planRedirectRemoval,
		}),
	}
}

// redirectsLock keeps two labels from claiming the same traffic at once.
const redirectsLock = "redirects"

func (f *Family) planRedirect(ctx context.Context, call *op.Call, args *redirectArgs) (*op.Plan, error) {
	to, err := args.target(ctx, call)
	if err != nil {
		return nil, err
	}
	redirect := netfilter.Redirect{
		ID: args.id(), Interface: args.Interface, To: to,
		Destination: netip.AddrPortFrom(args.Destination.Addr, uint16(args.Port)),
	}
	rules, err := netfilter.PlanRedirect(ctx, redirect, args.Backend)
	if err != nil {
		return nil, err
	}
	// At boot the rule is added all the same, so that it works once its rival is gone.
	if rules.Rival != nil && (args.Persist || call.Test || !rules.ChangesRules()) {
		return nil, rules.Rival
	}
	wording := redirectWording{
		format: fmt.Sprintf("TCP from %s to %s %%s redirected to %s", args.Interface, redirect.Destination, to),
		data:   map[string]any{"to_address": to.Addr().String(), "backend": rules.Backend},
	}
	if !args.Persist {
		return wording.plan(rules, &op.Plan{}, rules.Apply), nil
	}
	spec, err := f.redirectHook(args)
	if err != nil {
		return nil, err
	}
	// The hook adds the rule now as it will at boot, which proves that it can.
	return units.PlanWithSystemd(ctx, func(manager *systemd.Manager) (*op.Plan, error) {
		hookPlan, err := hookJob{call: call, hooks: f.hooks(manager), rerun: rules.Pending()}.plan(ctx, spec)
		if err != nil {
			return nil, err
		}
		return wording.plan(rules, hookPlan, rules.Check), nil
	})
}

// target waits for an address in the boot hook's call: where nothing holds
// network-online.target back, it may come later.
func (a *redirectArgs) target(ctx context.Context, call *op.Call) (to netip.AddrPort, err error) {
	var address netip.Addr
	switch {
	case a.ToAddress != nil:
		address = a.ToAddress.Addr
	case a.Persist || call.Test:
		address, err = netfilter.HostAddress(a.ToInterface, a.Interface)
	default:
		address, err = netfilter.AwaitHostAddress(ctx, a.ToInterface, a.Interface)
	}
	return netip.AddrPortFrom(address, uint16(a.ToPort)), err
}

func (f *Family) redirectHook(args *redirectArgs) (hook.Hook, error) {
	spec := hook.Hook{Unit: args.unit(), Order: hook.Order{RequiredBy: args.RequiredBy}, TimeLimit: 2 * time.Minute}
	words := []string{
		"name=" + args.id(), "destination=" + args.Destination.String(), fmt.Sprint("port=", args.Port), "interface=" + args.Interface,
		fmt.Sprint("to_port=", args.ToPort), "backend=" + args.Backend, "persist=false", "timeout=90s",
	}
	if args.ToAddress != nil {
		words = append(words, "to_address="+args.ToAddress.String())
	}
	if args.ToInterface != "" {
		words = append(words, "to_interface="+args.ToInterface)
	}
	var err error
	// The rule must come back even if the configuration has been broken since.
	spec.Command, err = f.localCommand("add_redirect", os.DevNull, words...)
	return spec, err
}

func (f *Family) planRedirectRemoval(ctx context.Context, _ *op.Call, args *RedirectNameArgs) (*op.Plan, error) {
	rules, err := netfilter.PlanRemoval(ctx, args.id())
	if err != nil {
		return nil, err
	}
	wording := redirectWording{format: "The redirect " + args.id() + " %s absent"}
	if !args.Persist {
		return wording.plan(rules, &op.Plan{}, rules.Apply), nil
	}
	return units.PlanWithSystemd(ctx, func(manager *systemd.Manager) (*op.Plan, error) {
		hookPlan, err := planHookRemoval(ctx, f.hooks(manager), args.unit(), false)
		if err != nil {
			return nil, err
		}
		return wording.plan(rules, hookPlan, rules.Apply), nil
	})
}

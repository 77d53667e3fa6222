package cli

import (
	"context"

	"github.com/spf13/cobra"

	"saltbridge/saltbridge/daemon"
)

func (p Program) serveCommand(machine *machine) *cobra.Command {
	var flags placeFlags
	command := &cobra.Command{
		Use:     "serve",
		Short:   "Run the daemon",
		Example: "  saltbridge serve --config /etc/saltbridge/config.yaml",
		Long: "It runs until SIGTERM or SIGINT. Containers and pods go on running when it stops,\n" +
			"and the next daemon adopts them.",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return failed(p.serve(command.Context(), machine, flags))
		},
	}
	flags.bind(command)
	return command
}

func (p Program) serve(ctx context.Context, machine *machine, flags placeFlags) error {
	settings, err := flags.load()
	if err != nil {
		return err
	}
	paceCollector()
	log := newLogger(p.Stderr, settings.LogLevel)
	listener, err := daemon.Listen(settings.Socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	settings.Socket = listener.Addr().String()
	if err := machine.open(settings, log); err != nil {
		return err
	}
	if settings.MetricsAddress != "" {
		stop, err := daemon.ServeMetrics(settings.MetricsAddress, machine.engine, machine.gauges(), log)
		if err != nil {
			return err
		}
		defer stop()
	}
	machine.publishGrains(ctx, log)
	return daemon.Serve(ctx, listener, machine.engine, log)
}

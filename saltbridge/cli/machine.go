package cli

import (
	"cmp"
	"io"
	"log/slog"
	"path/filepath"

	"github.com/spf13/cobra"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops"
	"saltbridge/saltbridge/statedir"
)

// machine joins the catalogue to a job engine, for the daemon and for --local.
type machine struct {
	setup     ops.Setup
	catalogue op.Catalogue
	engine    *job.Engine
	// daemonError is why the command line, running the doctor itself, reached no daemon.
	daemonError error
}

// newMachine can describe the operations. It runs them after open.
func newMachine(version string) *machine {
	m := &machine{}
	m.setup = ops.Setup{
		Version:     version,
		NameOfJob:   func(id string) (string, string) { return m.engine.NameOf(id) },
		DaemonError: func() error { return m.daemonError },
	}
	m.configure(&config.Config{})
	return m
}

func (m *machine) configure(settings *config.Config) {
	m.setup.Config = *settings
	m.catalogue = m.setup.Catalogue()
	m.catalogue.AddFamily("Jobs", job.Operations(func() *job.Engine { return m.engine }))
}

func (m *machine) open(settings *config.Config, log *slog.Logger) error {
	dir, err := statedir.Open(settings.StateDir)
	if err != nil {
		return err
	}
	m.setup.Dir, m.setup.Log = *dir, log
	m.configure(settings)
	m.engine, err = job.Open(job.Options{
		Dir: dir, Catalogue: m.catalogue, Log: log,
		MaxJobs: settings.MaxJobs, History: settings.JobHistory, HandOver: m.setup.Installer().HandOver,
	})
	return err
}

func newLogger(to io.Writer, levelName string) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(levelName)) // the configuration has checked it
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: level}))
}

// placeFlags say where the configuration, the socket and the state are.
type placeFlags struct {
	config, socket, stateDir string
	// loaded is kept because the file may be a pipe, which reads only once.
	loaded *config.Config
}

func (f *placeFlags) bind(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.config, "config", "", "the configuration `FILE` (default "+config.DefaultPath+", if it exists)")
	flags.StringVar(&f.socket, "socket", "", "the daemon's socket `PATH` (default: the configuration's)")
	flags.StringVar(&f.stateDir, "state-dir", "", "the state folder `DIR` of serve and --local (default: the configuration's)")
}

func (f *placeFlags) load() (*config.Config, error) {
	if f.loaded != nil {
		return f.loaded, nil
	}
	settings, err := config.Load(f.config)
	if err != nil {
		return nil, err
	}
	if settings.Socket, err = filepath.Abs(cmp.Or(f.socket, settings.Socket)); err != nil {
		return nil, err
	}
	if settings.StateDir, err = filepath.Abs(cmp.Or(f.stateDir, settings.StateDir)); err != nil {
		return nil, err
	}
	f.loaded = settings
	return settings, nil
}

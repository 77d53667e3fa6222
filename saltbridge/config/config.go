// Package config reads the daemon's optional YAML file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"saltbridge/saltbridge/op"
)

// DefaultPath is read when no file is named, if it exists.
const DefaultPath = "/etc/saltbridge/config.yaml"

// Config is the file's content. Its tags are those of op.Field, and the
// configuration reference is generated from them.
type Config struct {
	Socket         string `arg:"socket,path" default:"/run/saltbridge/saltbridge.sock" help:"The Unix socket that the daemon listens on."`
	StateDir       string `arg:"state_dir,path" default:"/var/lib/saltbridge" help:"Where jobs, receipts and the cache are kept."`
	LogLevel       string `arg:"log_level" default:"info" enum:"debug|info|warn=warning|error" help:"The least level that is logged."`
	MaxJobs        int    `arg:"max_jobs" default:"64" help:"How many jobs run at once; the others wait. Queries never wait."`
	JobHistory     int    `arg:"job_history" default:"500" help:"How many finished jobs are kept, with their logs."`
	MetricsAddress string `arg:"metrics_address" help:"Serve Prometheus metrics at this HOST:PORT. Off when unset."`

	DockerHost          string `arg:"docker_host" help:"The Docker engine. When unset: DOCKER_HOST, then unix:///var/run/docker.sock."`
	ContainerdAddress   string `arg:"containerd_address" default:"/run/containerd/containerd.sock" help:"containerd's socket."`
	ContainerdNamespace string `arg:"containerd_namespace" default:"k8s.io" help:"containerd's namespace; the default is the kubelet's."`
	Kubeconfig          string `arg:"kubeconfig" help:"The kubeconfig for calls that name none. When unset: KUBECONFIG."`

	Cache
	Registries
	Signatures
}

// Validate checks what the tags cannot say, and fills in the environment.
func (c *Config) Validate() error {
	if c.MaxJobs < 1 || c.JobHistory < 1 {
		return errors.New("max_jobs and job_history must be at least 1")
	}
	c.DockerHost = cmp.Or(c.DockerHost, os.Getenv("DOCKER_HOST"), "unix:///var/run/docker.sock")
	if filepath.IsAbs(c.DockerHost) {
		c.DockerHost = "unix://" + c.DockerHost
	}
	c.Kubeconfig = cmp.Or(c.Kubeconfig, os.Getenv("KUBECONFIG"))
	_, err := c.Rules()
	return err
}

// Load reads the file at path, or at DefaultPath when path is empty.
func Load(path string) (*Config, error) {
	named := path != ""
	path = cmp.Or(path, DefaultPath)
	text, err := os.ReadFile(path)
	if err != nil && (named || !errors.Is(err, fs.ErrNotExist)) {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	config, err := Parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return config, nil
}

// Parse reads a file's text; empty text gives the defaults.
func Parse(text string) (*Config, error) {
	var config Config
	if err := op.DecodeFile(text, &config); err != nil {
		return nil, err
	}
	return &config, nil
}

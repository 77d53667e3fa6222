package keychain

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"saltbridge/saltbridge/kubelet/process"
)

// Kubelet finds the logins that this host's kubelet pulls with. A nil Kubelet has none.
type Kubelet struct {
	// Root is "/", except in tests.
	Root string
	// Paths, where they are set, override what the kubelet's flags say.
	Paths KubeletPaths

	answers providerCache
}

// KubeletPaths are the kubelet's --root-dir, --image-credential-provider-config
// and --image-credential-provider-bin-dir.
type KubeletPaths struct{ Dir, ProviderConfig, ProviderBinDir string }

const (
	defaultKubeletDir = "var/lib/kubelet"
	// k3s and RKE2 use the providers in this folder without being told to.
	rancherProviders = "var/lib/rancher/credentialprovider"
)

// kubeletFlagFiles are what the kubelet's packaged unit takes its flags from.
var kubeletFlagFiles = []string{"var/lib/kubelet/kubeadm-flags.env", "etc/default/kubelet", "etc/sysconfig/kubelet"}

// kubeletSetup is how the kubelet runs, or would.
type kubeletSetup struct {
	KubeletPaths
	// env is nil if it does not run.
	env []string
}

func (k *Kubelet) setup() kubeletSetup {
	var setup kubeletSetup
	args, workingDir := k.flagsFromFiles(), k.Root
	if running := k.findProcess(); running != "" {
		args, setup.env, workingDir = running.Args(), running.Environment(), running.WorkingDir()
	}
	flags := pflag.NewFlagSet("kubelet", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	flags.StringVar(&setup.Dir, "root-dir", filepath.Join(k.Root, defaultKubeletDir), "")
	flags.StringVar(&setup.ProviderConfig, "image-credential-provider-config", "", "")
	flags.StringVar(&setup.ProviderBinDir, "image-credential-provider-bin-dir", "", "")
	_ = flags.Parse(args) // The flags before a malformed one still count.
	for _, path := range []*string{&setup.Dir, &setup.ProviderConfig, &setup.ProviderBinDir} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(workingDir, *path)
		}
	}
	setup.Dir = cmp.Or(k.Paths.Dir, setup.Dir)
	setup.ProviderConfig = cmp.Or(k.Paths.ProviderConfig, setup.ProviderConfig)
	setup.ProviderBinDir = cmp.Or(k.Paths.ProviderBinDir, setup.ProviderBinDir)
	if config := filepath.Join(k.Root, rancherProviders, "config.yaml"); setup.ProviderConfig == "" && exists(config) {
		setup.ProviderConfig, setup.ProviderBinDir = config, filepath.Join(k.Root, rancherProviders, "bin")
	}
	return setup
}

// findProcess passes over a script of that name, and hyperkube as another component.
func (k *Kubelet) findProcess() process.Process {
	for found := range process.Kubelets(k.Root) {
		name := filepath.Base(found.Program())
		if strings.HasPrefix(name, "kubelet") || strings.HasPrefix(name, "hyperkube") && slices.ContainsFunc(found.Args(), namesKubelet) {
			return found
		}
	}
	return ""
}

func namesKubelet(arg string) bool { return filepath.Base(arg) == "kubelet" }

// flagsFromFiles serves a node whose kubelet is stopped, or not started yet.
func (k *Kubelet) flagsFromFiles() (args []string) {
	for _, file := range kubeletFlagFiles {
		text, _ := os.ReadFile(filepath.Join(k.Root, file)) // Most hosts lack some of them.
		for line := range strings.Lines(string(text)) {
			if name, value, _ := strings.Cut(line, "="); strings.HasPrefix(strings.TrimSpace(name), "KUBELET_") {
				args = append(args, strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(value))...)
			}
		}
	}
	return args
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// storedLogins reads the first file that the kubelet would. Like the kubelet, it
// runs none of the helpers that the file names.
func (k *Kubelet) storedLogins(name Repository) ([]Login, error) {
	if k == nil {
		return nil, nil
	}
	setup := k.setup()
	home := k.Root
	for _, variable := range setup.env {
		if value, ok := strings.CutPrefix(variable, "HOME="); ok {
			home = value
		}
	}
	files := []string{
		filepath.Join(setup.Dir, "config.json"), filepath.Join(home, ".docker/config.json"), filepath.Join(k.Root,
			".docker/config.json"),
		filepath.Join(setup.Dir, ".dockercfg"), filepath.Join(home, ".dockercfg"), filepath.Join(k.Root, ".dockercfg"),
	}
	first := slices.IndexFunc(files, exists)
	if first < 0 {
		return nil, nil
	}
	var config dockerConfig
	var into any = &config
	if filepath.Base(files[first]) == ".dockercfg" {
		into = &config.Auths
	}
	if err := readLoginFile(files[first], into); err != nil {
		return nil, err
	}
	return decodeLogins(config.Auths, keysFor(config.Auths, name, anyPrefix), files[first])
}

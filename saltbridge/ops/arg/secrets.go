package arg

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"syscall"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/scalar"
)

// maxSecretInput bounds stdin, and each env file.
const maxSecretInput = 8 << 20

// SecretArgs is embedded by operations that run a container or a pod.
type SecretArgs struct {
	SecretEnvironment Environment `arg:"secret_environment" help:"Variables whose values are masked in the result and the saved log."`
	EnvFile           []string    `arg:"env_file,path" help:"Files on this host with lines of KEY=value. Their values are masked too. A later file wins, and environment and secret_environment win over all."`
	Stdin             string      `arg:"stdin,secret" help:"Text for the command's standard input. It is masked too, whole and line by line."`
}

// CheckSecrets belongs in Validate; plain is the argument environment.
func (a *SecretArgs) CheckSecrets(plain Environment) error {
	for _, name := range slices.Sorted(maps.Keys(a.SecretEnvironment)) {
		if _, twice := plain[name]; twice {
			return fmt.Errorf("%s is in both environment and secret_environment; keep one", name)
		}
	}
	if len(a.Stdin) > maxSecretInput {
		return fmt.Errorf("stdin is larger than %d MiB; mount it as a file instead", maxSecretInput>>20)
	}
	return nil
}

// ReadSecrets reads the env files, and leaves out their variables that plain
// overrides. A dry run only warns of a file that an earlier state may yet write.
func (a *SecretArgs) ReadSecrets(call *op.Call, plain Environment) (secrets run.Secrets, warnings []string, err error) {
	secrets = run.Secrets{Environment: a.SecretEnvironment, FromFiles: map[string]string{}, Stdin: a.Stdin}
	for _, path := range a.EnvFile {
		variables, err := readEnvFile(path)
		switch missing := errors.Is(err, os.ErrNotExist); {
		case missing && call.IsStateDryRun():
			warnings = append(warnings, fmt.Sprintf("the env_file %s does not exist, so an earlier state must write it", path))
		case missing:
			return run.Secrets{}, nil, op.Errorf(op.NotFound, "the env_file %s does not exist; correct the path, or write the file first", path)
		case err != nil:
			return run.Secrets{}, nil, op.Errorf(op.BadArgument, "cannot read the env_file %s: %w", path, err)
		}
		maps.Copy(secrets.FromFiles, variables)
	}
	for name := range plain {
		delete(secrets.FromFiles, name)
	}
	return secrets, warnings, nil
}

func readEnvFile(path string) (map[string]string, error) {
	// Opening a pipe would otherwise wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(errors.New("it is not a regular file"), err)
	}
	text, err := io.ReadAll(io.LimitReader(file, maxSecretInput+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSecretInput {
		return nil, fmt.Errorf("it is larger than %d MiB", maxSecretInput>>20)
	}
	return run.ParseEnvFile(scalar.Text(text))
}
